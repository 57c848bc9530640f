# link-moe fit --config experts/nodepiece.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help nodepiece
seed_everything: 0
model:
  class_path: nodepiece
data:
  source: demo-typed
