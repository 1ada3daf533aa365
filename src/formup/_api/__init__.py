"""The Python API. What `formup` exports from here is public, and the rest is not."""
