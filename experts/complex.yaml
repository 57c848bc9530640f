# link-moe fit --config experts/complex.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help complex
seed_everything: 0
model:
  class_path: complex
data:
  source: demo-typed
