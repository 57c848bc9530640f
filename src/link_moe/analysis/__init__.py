"""Studies of finished runs, and of the data that they learn from."""

import lazy_loader

# Imported on first use, as `__init__.pyi` lists them: a table waits for no plotting library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
