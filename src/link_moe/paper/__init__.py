"""What the paper compares with: its own gate, its baselines, and joint training."""
