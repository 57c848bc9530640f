# link-moe fit --config experts/rp3beta.yaml [--data.source DATA]
# Options go under model.init_args. To list them: link-moe fit --model.help rp3beta
seed_everything: 0
model:
  class_path: rp3beta
data:
  source: demo
