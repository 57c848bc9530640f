"""What is to be predicted, whatever file it came from."""
