# link-moe fit --config experts/ncn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help ncn
seed_everything: 0
model:
  class_path: ncn
data:
  source: demo
