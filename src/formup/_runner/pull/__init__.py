"""What a node that pulls runs all the time. It is served as a file, and never over a link.

The text of `joining.py` is part of machines' user data, which has little room for it.
"""
