"""The expressions in a cluster file: Jinja in a sandbox, and what it may read."""
