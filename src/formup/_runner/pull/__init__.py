"""What a node that pulls runs all the time. It is served as a file, and never bundled."""
