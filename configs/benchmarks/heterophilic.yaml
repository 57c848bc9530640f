# Table 10 of Ma et al. (arXiv:2402.08583):
#   link-moe benchmark --config configs/benchmarks/heterophilic.yaml
# These are the seven experts of that table. The rest of the paper's ten are left out: the table has no figure for
# peg, seal or nbfnet, and the last two are very slow on graphs this dense.
seeds: [0, 1, 2]
experts: [node2vec, mlp, gcn, buddy, neognn, ncn, ncnc]
methods:
  our gate: mixture
  paper's gate: {method: paper, options: {max_settings: 3}}  # of each dataset's grid, from Table 4
  Mean-Ensemble: mean
  Global-Ensemble: global
datasets:
  chameleon:
    method_options:
      paper: {dropout: [0.0, 0.3, 0.5], weight_decay: [0.0001, 1.0e-7, 0.0]}
    paper:
      note: another split, so compare the order of the methods and not the figures. Ours is a random 85/5/10.
      tables:
        10: {paper's gate: 41.20, node2vec: 18.14, mlp: 34.65, gcn: 18.44, buddy: 10.96,
             neognn: 21.63, ncn: 35.31, ncnc: 30.87}
  squirrel:
    method_options:
      paper:
        lr: [0.01, 0.001]
        dropout: [0.0, 0.3, 0.5]
        weight_decay: [1.0e-7, 0.0]
        num_layers: [2, 3, 4]
        hidden_dim: [32, 64, 128]
    paper:
      note: another split, so compare the order of the methods and not the figures. Ours is a random 85/5/10.
      tables:
        10: {paper's gate: 31.98, node2vec: 10.60, mlp: 13.66, gcn: 25.22, buddy: 3.80,
             neognn: 8.05, ncn: 26.97, ncnc: 22.25}
