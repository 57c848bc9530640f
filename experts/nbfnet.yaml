# link-moe fit --config experts/nbfnet.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help nbfnet
seed_everything: 0
model:
  class_path: nbfnet
data:
  source: demo
