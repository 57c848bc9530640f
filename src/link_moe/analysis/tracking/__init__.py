"""Weights & Biases. This package is imported only for `--wandb`."""

from link_moe.analysis.tracking.tracker import Tracker

__all__ = ["Tracker"]
