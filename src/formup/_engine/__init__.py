"""Plans a graph and carries it out. It knows no file format, database or wire."""
