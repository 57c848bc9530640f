# link-moe fit --config experts/als.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help als
seed_everything: 0
model:
  class_path: als
data:
  source: demo
