"""The kinds of resource in AWS. A module has its kind's schema, spec, compile step and calls.

To add a kind, write a subclass of `base.Resource` in a module here, and list it in `registry`.
`key_pair` is the shortest example.
"""
