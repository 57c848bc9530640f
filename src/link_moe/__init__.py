"""Predict the missing links of a graph with a gated mixture of link predictors."""

import lazy_loader

# Imported on first use, as `__init__.pyi` lists them: `link-moe --help` needs neither torch nor Lightning.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
