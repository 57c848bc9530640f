# Trains a gate on the caches of a finished run, which it leaves as it is:
#   link-moe run demo
#   link-moe fit --config configs/gate/default.yaml [--data.source RUN]
# Options go under model.init_args. To list them: link-moe fit --model.help gate
seed_everything: 0
model:
  class_path: gate
data:
  source: runs/demo
  fold: 0
