"""The `salt` action, and what it works out in place of a master."""
