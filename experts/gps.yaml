# link-moe fit --config experts/gps.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help gps
seed_everything: 0
model:
  class_path: gps
data:
  source: demo
