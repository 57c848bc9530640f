# link-moe fit --config experts/rgcn.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help rgcn
seed_everything: 0
model:
  class_path: rgcn
data:
  source: demo-typed
