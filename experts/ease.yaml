# link-moe fit --config experts/ease.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help ease
seed_everything: 0
model:
  class_path: ease
data:
  source: demo
