"""A run: training it, and its folder."""
