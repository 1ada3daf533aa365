"""A front end: compiles a Heat template, with all that is nested in it, to a blueprint.

Only deployments become units. Every other resource is a function of the files, the state and the
outputs of deployments, and is worked out when something reads it.
"""
