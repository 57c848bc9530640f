"""Arguments, progress and printing, and nothing else."""
