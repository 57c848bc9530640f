# link-moe fit --config experts/ncn.yaml --config configs/wandb/logger.yaml
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: link-moe
    dict_kwargs:
      job_type: fit
