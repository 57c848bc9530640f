# link-moe fit --config experts/itemknn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help itemknn
seed_everything: 0
model:
  class_path: itemknn
data:
  source: demo
