# link-moe fit --config experts/gcn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help gcn
seed_everything: 0
model:
  class_path: gcn
data:
  source: demo
