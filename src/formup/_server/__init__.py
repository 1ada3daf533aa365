"""The server behind `formup serve`: a relay for nodes that pull, signals, and Heat's API."""
