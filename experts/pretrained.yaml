# link-moe fit --config experts/pretrained.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help pretrained
seed_everything: 0
model:
  class_path: pretrained
data:
  source: demo
