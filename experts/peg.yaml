# link-moe fit --config experts/peg.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help peg
seed_everything: 0
model:
  class_path: peg
data:
  source: demo
