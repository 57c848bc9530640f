# link-moe fit --config experts/gae.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help gae
seed_everything: 0
model:
  class_path: gae
data:
  source: demo
