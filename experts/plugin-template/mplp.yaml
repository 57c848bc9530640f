# link-moe fit --config mplp.yaml [--data.source DATA]
seed_everything: 0
model:
  class_path: mplp
data:
  source: demo
