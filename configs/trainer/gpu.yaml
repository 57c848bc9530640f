# One GPU, with mixed precision. Scores are computed in full precision all the same.
#   link-moe fit --config experts/gcn.yaml --config configs/trainer/gpu.yaml [--trainer.devices 4]
trainer:
  accelerator: cuda
  devices: 1
  precision: bf16-mixed  # 32-true on a GPU older than Ampere
