"""Tissue characterization of 3D ultrasound, and its fusion with CT and MR."""

import lazy_loader

# The public names are listed in `__init__.pyi`, where type checkers see them. They load on first use, so
# that `sonofuse --help` does not pay for NumPy, Numba and ITK.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
