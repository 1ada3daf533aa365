"""Words that differ in a rehearsal."""

import click


def is_rehearsal() -> bool:
    return bool(click.get_current_context().params.get("rehearse"))


def advised(command: str) -> str:
    """In quotes. What is advised in a rehearsal must not be for the real nodes."""
    flags = " --rehearse" + " --keep" * (
        command.partition(" ")[0] in ("apply", "rollback", "destroy")
    )
    return f"'formup {command}{flags * is_rehearsal()}'"
