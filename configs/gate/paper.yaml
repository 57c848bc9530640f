# The paper's gate, on the caches of a finished run, which it leaves as it is:
#   link-moe run DATA --preset paper --out RUN
#   link-moe fit --config configs/gate/paper.yaml --data.source RUN [--model.max_settings 16]
# The grid is the paper's for Cora, Citeseer and Pubmed; docs/gate.md has the others.
seed_everything: 0
model:
  class_path: paper_gate
  init_args:
    lr: [0.001, 0.0001]
    dropout: [0.0, 0.3, 0.5, 0.8]
    weight_decay: [0.01, 0.0001, 1.0e-7, 0.0]
    num_layers: [1, 2, 3]
    hidden_dim: [8, 16, 32, 64]
data:
  source: runs/demo
  share: 0.8  # the paper takes 0.9 on Cora and Pubmed
