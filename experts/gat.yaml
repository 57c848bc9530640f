# link-moe fit --config experts/gat.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help gat
seed_everything: 0
model:
  class_path: gat
data:
  source: demo
