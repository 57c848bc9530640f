# link-moe fit --config experts/lpformer.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help lpformer
seed_everything: 0
model:
  class_path: lpformer
data:
  source: demo
