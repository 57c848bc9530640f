# An example for: link-moe run DATA --config configs/run.yaml
# The keys are the flags of `run`. A flag overrides the file.
experts: ranker,ncn,aa
seed: 1
options:
  ncn:
    hidden_dim: 64
  gate:
    caution: 10  # how firmly the gate keeps to the best expert
