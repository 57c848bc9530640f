# Joint training against two steps, with the same experts (Table 11 of Ma et al., arXiv:2402.08583):
#   link-moe benchmark --config configs/benchmarks/end_to_end.yaml
seeds: [0, 1, 2]
experts: [gcn, mlp, ncn]
methods:
  end-to-end: end_to_end
  end-to-end, balanced: {method: end_to_end, options: {balance: 0.1}}
  two steps, paper's gate: {method: paper, options: {share: 0.9, max_settings: 3}}
  two steps, our gate: mixture
datasets:
  cora:
    paper:
      note: the same split and features. Its two-step figure is that of its ten experts, and ours combine three.
      tables:
        2: {gcn: 32.50, mlp: 31.21, ncn: 32.93}
        11: {end-to-end: 21.97, "two steps, paper's gate": 44.03}
