# link-moe fit --config experts/buddy.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help buddy
seed_everything: 0
model:
  class_path: buddy
data:
  source: demo
