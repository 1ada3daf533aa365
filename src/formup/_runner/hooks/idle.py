"""Does nothing, for a unit that is only there for its check or its teardown."""


def run(context: object, args: object) -> None:
    """Do nothing."""
