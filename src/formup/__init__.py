"""Bring a cluster up in the right order over plain SSH, and resume after anything.

Only the names in `__all__` are public. Packages that start with an underscore change freely.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
