"""The state: SQLite, its lock, and the key that seals its secrets."""
