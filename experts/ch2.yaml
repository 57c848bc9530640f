# link-moe fit --config experts/ch2.yaml [--data.source DATA]
# It has no options, and fit only measures it and saves a checkpoint.
seed_everything: 0
model:
  class_path: ch2
data:
  source: demo
