"""What tasks do. Each action has a module with its schema, its class and its traits.

To add one, subclass `base.TaskAction` here, write its hook in `_runner/hooks`, and add a line to
`registry.BUILT_IN`. A module is imported only once a file uses its action.
"""
