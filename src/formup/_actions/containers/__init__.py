"""The `containers` action, and the reading of Compose files that it shares with Heat."""
