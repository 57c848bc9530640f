"""The two-step pipeline, its run folder, and the trained mixture."""
