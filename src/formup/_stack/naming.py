"""What a stack is called, where no entry of `stacks` says so."""

import re
from collections.abc import Mapping, Sequence

from formup._clusterfile import schema
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.names import name_after
from formup._source.tree import Scalar
from formup._stack.options import Options


def checked_name(name: str) -> str:
    if not re.fullmatch(schema.NAME_PATTERN, name, re.ASCII):
        raise InputError(f"--name: '{name}' is not a stack name", f"write {schema.NAME.expected}")
    return name


def name_of(
    options: Options,
    stated: Scalar | None,
    stacks: Mapping[str, str],
    applied: Sequence[str],
    diagnostics: Diagnostics,
) -> str:
    """The name of a stack without `--name`.

    `stacks` are those of the state, each with its file, and this file has `applied` some of them.
    """
    if stated:
        if applied and stated.text not in applied:
            diagnostics.warn(
                f"this file was applied as stack '{applied[0]}', and '{stated.text}' is a new one",
                stated.place,
                f"put the name back, or remove the old one with 'destroy --name {applied[0]}'",
            )
        return stated.text
    if options.state_url:
        raise nameless()
    if len(applied) == 1:
        return applied[0]
    if stacks.get(name := name_after(options.file)):
        message = f"the state has a stack '{name}' from another file, {stacks[name]}"
        raise InputError(message, "say which one this is, with a 'name' key or --name")
    return name


def nameless() -> InputError:
    """A folder's name differs from one colleague to the next, and many projects share one."""
    return InputError("a stack in a shared state needs a name", "add a 'name' key, or --name")
