"""Unsupervised domain adaptation for images with f-domain discrepancy.

The names in `__init__.pyi` load on first use, so that each function pays only for the libraries that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
