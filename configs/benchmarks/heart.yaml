# The default preset against HeaRT's hard negatives (Li et al., 2023):
#   link-moe benchmark --config configs/benchmarks/heart.yaml
# The published negatives are read if the split folder has them, and else generated. The table says which.
# Ma et al. give figures under HeaRT for OGB graphs only (their Table 14).
seeds: [0, 1, 2]
metrics: [mrr, hits@10]
methods:
  mixture: mixture
  Mean-Ensemble: mean
  Global-Ensemble: global
datasets:
  citeseer: {negatives: heart}
