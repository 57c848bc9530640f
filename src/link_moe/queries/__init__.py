"""Logical queries over typed links, answered as if the graph's missing links were there."""
