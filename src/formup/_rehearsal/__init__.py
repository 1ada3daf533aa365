"""Throw-away machines in Linux namespaces, which stand in for the nodes in a rehearsal.

A supervisor process owns them, in a user namespace, with a network of its own and with this
machine's files read-only. `client` talks to it, and all else runs in the supervisor.
"""
