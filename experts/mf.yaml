# link-moe fit --config experts/mf.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help mf
seed_everything: 0
model:
  class_path: mf
data:
  source: demo
