"""The version of formup."""

__version__ = "0.1.0"
