# link-moe fit --config experts/ranker.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help ranker
seed_everything: 0
model:
  class_path: ranker
data:
  source: demo
