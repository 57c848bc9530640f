# link-moe fit --config experts/mlp.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help mlp
seed_everything: 0
model:
  class_path: mlp
data:
  source: demo
