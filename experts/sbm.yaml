# link-moe fit --config experts/sbm.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help sbm
seed_everything: 0
model:
  class_path: sbm
data:
  source: demo
