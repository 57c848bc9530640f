# link-moe fit --config experts/wcn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help wcn
seed_everything: 0
model:
  class_path: wcn
data:
  source: demo
