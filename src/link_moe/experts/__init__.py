"""The link predictors, one file each, and the registry that finds them."""
