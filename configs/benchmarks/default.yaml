# The default preset on six graphs, with one configuration for all:
#   link-moe benchmark --config configs/benchmarks/default.yaml
# Names are looked up under $LINK_MOE_DATA. The notes describe the splits that docs/datasets.md lists.
seeds: [0, 1, 2]
methods:
  mixture: mixture
  Mean-Ensemble: mean
  Global-Ensemble: global
datasets:
  cora:
    paper:
      note: the same split. Its mixture and ensembles combine ten other experts.
      tables:
        2: {mixture: 44.03, Mean-Ensemble: 39.74, Global-Ensemble: 38.13,
            cn: 20.99, aa: 31.87, ra: 30.79, sp: 12.45, katz: 27.40}
  citeseer:
    paper:
      note: the same split. Its mixture and ensembles combine ten other experts.
      tables:
        2: {mixture: 67.49, Mean-Ensemble: 53.73, Global-Ensemble: 53.96,
            cn: 28.34, aa: 29.37, ra: 27.61, sp: 31.82, katz: 38.16}
  pubmed:
    paper:
      note: the same split, but with node features, which our copy lacks. It combines ten other experts.
      tables:
        2: {mixture: 53.10, Mean-Ensemble: 38.54, Global-Ensemble: 37.63,
            cn: 14.02, aa: 16.66, ra: 15.63, sp: 7.15, katz: 21.44}
  chameleon:
    paper:
      note: another split and other experts, so the figures are not comparable. Ours is a random 85/5/10.
      tables:
        10: {mixture: 41.20}
  squirrel:
    paper:
      note: another split and other experts, so the figures are not comparable. Ours is a random 85/5/10.
      tables:
        10: {mixture: 31.98}
  coauthor_cs:
