"""The gate, which weighs the experts pair by pair from their cached logits."""
