# link-moe fit --config experts/wra.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help wra
seed_everything: 0
model:
  class_path: wra
data:
  source: demo
