"""Words for the next command, which depend on how this one was given."""

import click


def is_rehearsal() -> bool:
    return bool(click.get_current_context().params.get("rehearse"))


def advised(command: str) -> str:
    """In quotes. What is advised in a rehearsal must not be for the real nodes."""
    flags = " --rehearse" + " --keep" * (
        command.partition(" ")[0] in ("apply", "rollback", "destroy")
    )
    return f"'formup {command}{flags * is_rehearsal()}'"


def same_options() -> str:
    """Their values are not repeated, since one may be a secret."""
    context = click.get_current_context()
    given = (
        name
        for name in context.params.keys() - {"yes", "quiet", "verbose", "force", "keep", "rehearse"}
        if context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
    )
    return ", with the same options" * any(given)
