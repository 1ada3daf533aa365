"""Throw-away machines in Linux namespaces, for rehearsals.

A keeper process owns them, in a user namespace, with a network of its own and with this machine's
files read-only. `stage` is its client, and all else runs in the keeper.
"""
