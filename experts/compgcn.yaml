# link-moe fit --config experts/compgcn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help compgcn
seed_everything: 0
model:
  class_path: compgcn
data:
  source: demo-typed
