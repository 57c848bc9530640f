# link-moe fit --config experts/aa.yaml [--data.source DATA]
# A heuristic has no options, and fit only measures it and saves a checkpoint.
seed_everything: 0
model:
  class_path: aa
data:
  source: demo
