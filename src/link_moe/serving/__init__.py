"""Trained models at work: final scores, lists of new links, probabilities and explanations."""
