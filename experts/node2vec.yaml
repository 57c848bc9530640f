# link-moe fit --config experts/node2vec.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help node2vec
seed_everything: 0
model:
  class_path: node2vec
data:
  source: demo
