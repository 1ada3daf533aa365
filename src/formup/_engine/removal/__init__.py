"""Ends what has left the file: in which order, on which host, and with whose consent."""
