"""Providers make the machines of roles, and the resources around them.

`base` says what a provider is, and `registry` finds one by its name. To add a provider, write a
subclass of `base.Provider` in a package here, and name it in `registry.BUILT_IN`.
"""
