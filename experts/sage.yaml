# link-moe fit --config experts/sage.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help sage
seed_everything: 0
model:
  class_path: sage
data:
  source: demo
