"""Datasets x seeds x methods, as a table with intervals and the published figures."""
