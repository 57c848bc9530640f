# Trains the experts and the gate jointly, on the training links:
#   link-moe fit --config configs/end_to_end.yaml [--data.source DATA] [--model.balance 0.1]
# metrics.csv gets each expert's load and the gate's entropy. To list the options: link-moe fit --model.help end_to_end
seed_everything: 0
model:
  class_path: end_to_end
  init_args:
    experts: [gcn, mlp, ncn]
    options: {}  # by expert, such as {ncn: {hidden_dim: 256}}
    balance: 0.0
data:
  source: demo
