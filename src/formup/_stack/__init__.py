"""Everything that can be done with a stack. The command line only prints what this gives."""
