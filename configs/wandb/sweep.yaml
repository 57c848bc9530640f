# Tunes one expert on the validation links. From the repository's root:
#   wandb sweep --project link-moe configs/wandb/sweep.yaml
#   wandb agent SWEEP_ID
program: link-moe
command:
  - ${env}
  - ${program}
  - fit
  - --config=experts/ncn.yaml
  - --config=configs/wandb/logger.yaml
  - ${args}
method: bayes
run_cap: 30
metric:
  name: valid/expected_mrr
  goal: maximize
parameters:
  data.source:
    value: demo
  model.lr:
    distribution: log_uniform_values
    min: 0.0005
    max: 0.03
  model.hidden_dim:
    values: [32, 64, 128]
  model.dropout:
    distribution: uniform
    min: 0.0
    max: 0.6
