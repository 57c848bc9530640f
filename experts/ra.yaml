# link-moe fit --config experts/ra.yaml [--data.source DATA]
# A heuristic has no options, and fit only measures it and saves a checkpoint.
seed_everything: 0
model:
  class_path: ra
data:
  source: demo
