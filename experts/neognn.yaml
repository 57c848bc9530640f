# link-moe fit --config experts/neognn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help neognn
seed_everything: 0
model:
  class_path: neognn
data:
  source: demo
