# link-moe fit --config experts/spectral.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help spectral
seed_everything: 0
model:
  class_path: spectral
data:
  source: demo
