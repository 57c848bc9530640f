# link-moe fit --config experts/ncnc.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help ncnc
seed_everything: 0
model:
  class_path: ncnc
data:
  source: demo
