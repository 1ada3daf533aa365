"""The `files` action, which writes, mirrors and removes files on a node."""
