"""The code that runs on nodes. The controller sends it as text and never imports it.

It needs Python 3.6 and the standard library. Every node pays for every import at every run, so
`json`, `re`, `subprocess` and `typing` stay out of all but the hooks of slow tools, and
annotations are strings. Paths and environments are bytes, because a node's locale may be ASCII.
"""
