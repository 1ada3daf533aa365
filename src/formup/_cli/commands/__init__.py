"""The commands. Each module is named after the chief command in it."""
