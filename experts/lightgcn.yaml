# link-moe fit --config experts/lightgcn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help lightgcn
seed_everything: 0
model:
  class_path: lightgcn
data:
  source: demo
