"""Training with Lightning: the models' base, their batches, and devices."""
