# link-moe fit --config experts/cn.yaml [--data.source DATA]
# A heuristic has no options, and fit only measures it and saves a checkpoint.
seed_everything: 0
model:
  class_path: cn
data:
  source: demo
