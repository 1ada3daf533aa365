"""Builds clusters and Heat templates in code, as documents that are then read like any file."""
