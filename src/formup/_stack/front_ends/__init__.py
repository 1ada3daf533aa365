"""The kinds of file that a stack may have, each behind the protocol in `base.py`."""
