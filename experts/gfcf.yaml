# link-moe fit --config experts/gfcf.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help gfcf
seed_everything: 0
model:
  class_path: gfcf
data:
  source: demo
