"""All that can be done with a stack. `stack.py` is the way in, and `apply.py` tells a whole run."""
