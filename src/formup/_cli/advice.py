"""Words for the next command, which depend on how this one was given."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

import click
from click.core import ParameterSource

from formup._model.diagnostics import Command
from formup._model.text import without_password

# What another command on the same stack takes over from this one.
_OF_THE_STACK = (
    *("file", "params", "param_files", "nodes", "roles", "networks", "name", "state", "reset"),
    *("rehearse", "ssh_config", "link_timeout", "reconnect_timeout", "yes"),
)


def is_rehearsal() -> bool:
    return bool(click.get_current_context().params.get("rehearse"))


def advised(command: str) -> str:
    """In quotes. What is advised in a rehearsal must not be for the real nodes."""
    flags = " --rehearse" + " --keep" * (
        command.partition(" ")[0] in ("apply", "rollback", "destroy")
    )
    return f"'formup {command}{flags * is_rehearsal()}'"


def spelled_out(command: Command, repeatable: Collection[str]) -> str:
    """The whole command line, with the options that this one was given.

    Only the `repeatable` parameters are shown. The shell is to take any other from a variable.
    """
    context = click.get_current_context()
    verb = [command.verb] if command.verb else context.command_path.split()[-_depth(context) :]
    options: list[str] = []
    arguments: list[str] = []
    for param in context.command.params:
        name = param.name or ""
        is_given = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if is_given and (name in _OF_THE_STACK or not command.verb):
            if isinstance(param, click.Option):
                options += _option(param, context.params[name], repeatable)
            else:
                arguments += map(_quoted, _each(context.params[name]))
    ending = ["--", *arguments] if arguments else []
    return " ".join(["formup", *verb, *options, *map(shlex.quote, command.words), *ending])


def _depth(context: click.Context) -> int:
    return 1 + _depth(context.parent) if context.parent else 0


def _each(value: object) -> Sequence[object]:
    return value if isinstance(value, tuple) else [value]


def _quoted(value: object) -> str:
    return shlex.quote(f"{value:g}" if isinstance(value, float) else str(value))


def _option(param: click.Option, value: object, repeatable: Collection[str]) -> Iterator[str]:
    flag = param.opts[-1] if param.is_flag else param.opts[0]
    if param.is_flag:
        yield flag
        return
    for each in _each(value):
        key, _, text = str(each).partition("=")
        is_output = param.name == "outputs" and not text.startswith("@")
        if is_output or (param.name == "params" and key not in repeatable):
            variable = re.sub(r"\W|^(?=\d)", "_", key.upper(), flags=re.ASCII)
            yield f'{flag} {shlex.quote(key)}="${{GIVEN_{variable}:?give it again}}"'
        else:
            shown = without_password(str(each)) if param.name == "state" else each
            yield f"{flag} {_quoted(shown)}"


def same_options() -> str:
    """Their values are not repeated, since one may be a secret."""
    context = click.get_current_context()
    given = (
        name
        for name in context.params.keys() - {"yes", "quiet", "verbose", "force", "keep", "rehearse"}
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    )
    return ", with the same options" * any(given)
