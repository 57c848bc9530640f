# The ablations of Ma et al. (arXiv:2402.08583), on the experts that main.yaml trains:
#   link-moe benchmark --config configs/benchmarks/ablations.yaml
seeds: [0, 1, 2]
preset: paper
methods:
  paper's gate: paper
  # What the gate reads: section 5.3 and Table 13.
  features only: {method: paper, options: {inputs: features}}
  structure only: {method: paper, options: {inputs: structure}}
  local structure only: {method: paper, options: {inputs: local}}
  global structure only: {method: paper, options: {inputs: global}}
  traditional gate: {method: paper, options: {inputs: traditional}}
  logits as input: {method: paper, options: {inputs: with_logits}}
  # Table 9. The few experts are those that it takes on ogbl-collab.
  top 3: {method: paper, options: {top_k: 3}}
  3 experts: {method: paper, options: {experts: [mlp, ncnc, buddy]}}
  4 experts: {method: paper, options: {experts: [mlp, ncnc, buddy, neognn]}}
  # Figure 9, with the default gate, which needs no search.
  our gate: mixture
  our gate without buddy: {method: gate, options: {without: [buddy]}}
  our gate without gcn: {method: gate, options: {without: [gcn]}}
  our gate without mlp: {method: gate, options: {without: [mlp]}}
  our gate without nbfnet: {method: gate, options: {without: [nbfnet]}}
  our gate without ncn: {method: gate, options: {without: [ncn]}}
  our gate without ncnc: {method: gate, options: {without: [ncnc]}}
  our gate without neognn: {method: gate, options: {without: [neognn]}}
  our gate without node2vec: {method: gate, options: {without: [node2vec]}}
  our gate without peg: {method: gate, options: {without: [peg]}}
  our gate without seal: {method: gate, options: {without: [seal]}}
datasets:
  cora:
    method_options:
      paper: {share: 0.9, max_settings: 3}  # a seed draws the same 3 settings for every variant
    paper:
      note: the same split and features, and the whole grid. Its ablations are on Pubmed and OGB graphs, not on Cora.
      tables:
        2: {paper's gate: 44.03}
