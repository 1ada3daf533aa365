"""`formup serve`: nodes that pull, signals, and the API of Heat."""
