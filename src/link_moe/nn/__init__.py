"""Layers, losses and Lightning plumbing that experts and the gate share."""
