"""What a link-prediction task depends on, found by retraining a quick model on perturbed copies of its graph."""

from link_moe.analysis.fingerprints.measuring import fingerprint

__all__ = ["fingerprint"]
