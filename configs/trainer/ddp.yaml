# Two processes that share each step and the scoring: on two GPUs if there are any, else on the CPU.
#   link-moe fit --config experts/ncnc.yaml --config configs/trainer/ddp.yaml
trainer:
  accelerator: auto
  strategy: ddp
  devices: 2  # on each machine
  num_nodes: 1
