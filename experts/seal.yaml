# link-moe fit --config experts/seal.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help seal
seed_everything: 0
model:
  class_path: seal
data:
  source: demo
