"""Reads the files that users write, keeping the place of every value."""
