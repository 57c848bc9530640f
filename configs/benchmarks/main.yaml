# The main table of Ma et al. (arXiv:2402.08583), with its ten experts:
#   link-moe benchmark --config configs/benchmarks/main.yaml
# Each search tries 16 of the grid's 384 settings; remove max_settings for all of them.
seeds: [0, 1, 2]
preset: paper
methods:
  our gate: mixture
  paper's gate: {method: paper, options: {max_settings: 16}}
  Mean-Ensemble: mean
  Global-Ensemble: global
  heuristic MLP: {method: heuristic_mlp, options: {max_settings: 16}}
  stacked forest: stacked_forest
  stacked MLP: {method: stacked_mlp, options: {max_settings: 16}}
datasets:
  cora:
    method_options:
      paper: {share: 0.9}
      heuristic_mlp: {share: 0.9}
      stacked_mlp: {share: 0.9}
    paper:
      note: the same split and features, 10 seeds, the whole grid, and experts tuned for each dataset.
      tables:
        2: {paper's gate: 44.03, Mean-Ensemble: 39.74, Global-Ensemble: 38.13,
            node2vec: 37.29, mlp: 31.21, gcn: 32.50, seal: 26.69, buddy: 26.40,
            neognn: 22.65, ncn: 32.93, ncnc: 29.01, nbfnet: 37.69, peg: 22.76,
            cn: 20.99, aa: 31.87, ra: 30.79, sp: 12.45, katz: 27.40}
  citeseer:
    paper:
      note: the same split and features, 10 seeds, the whole grid, and experts tuned for each dataset.
      tables:
        1: {heuristic MLP: 44.08}
        2: {paper's gate: 67.49, Mean-Ensemble: 53.73, Global-Ensemble: 53.96,
            node2vec: 44.33, mlp: 43.53, gcn: 50.01, seal: 39.36, buddy: 59.48,
            neognn: 53.97, ncn: 54.97, ncnc: 64.03, nbfnet: 38.17, peg: 56.12,
            cn: 28.34, aa: 29.37, ra: 27.61, sp: 31.82, katz: 38.16}
