"""Words for the next command, which depend on how this one was given."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence

import click
from click.core import ParameterSource

from formup._cli.terminal import is_interactive
from formup._model.diagnostics import Command
from formup._model.options import DestroyOptions, LinkOptions, RunOptions, declared
from formup._model.text import without_password

# What another command on the same stack takes over from this one.
_OF_THE_STACK = (
    *("file", "params", "param_files", "nodes", "roles", "networks", "name", "state", "reset"),
    *("rehearse", "ssh_config", "yes"),
    *declared(LinkOptions),
)
_NOT_OF_DESTROY = declared(RunOptions).keys() - declared(DestroyOptions).keys()


def is_rehearsal() -> bool:
    return bool(click.get_current_context().params.get("rehearse"))


def advised(command: str) -> str:
    """In quotes. What is advised in a rehearsal must not be for the real nodes."""
    flags = " --rehearse" + " --keep" * (
        command.partition(" ")[0] in ("apply", "rollback", "destroy")
    )
    return f"'formup {command}{flags * is_rehearsal()}'"


def spelled_out(
    command: Command, repeatable: Collection[str], omitted: Collection[str] = ()
) -> str:
    """The whole command line, with the options that this one was given, or its saved plan.

    Only the `repeatable` parameters are shown. The shell is to take any other from a variable.
    """
    context = click.get_current_context()
    verb = [command.verb] if command.verb else context.command_path.split()[-_depth(context) :]
    given = {
        name: _each(value)
        for name, value in context.params.items()
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    }
    if "saved_plan" in given and (command.verb or not _is_consent(command)):
        from formup._stack.saved_command import saved_command

        saved = saved_command(context.params["saved_plan"])
        given = _with_saved(given, saved.options)
        public = (word.partition("=")[0] for word in saved.options.get("params", ()))
        own = (word.partition("=")[0] for word in context.params["params"])
        repeatable = {*repeatable, *(set(public) - set(own))}
        if not command.verb and saved.verb == "destroy":
            verb, omitted = [saved.verb], (*omitted, *_NOT_OF_DESTROY)
    if "--rehearse" in command.words:
        omitted = (*omitted, "rehearse")
    options: list[str] = []
    arguments: list[str] = []
    for param in context.command.params:
        name = param.name or ""
        if name in given and name not in omitted and (name in _OF_THE_STACK or not command.verb):
            if isinstance(param, click.Option):
                options += _option(param, given[name], repeatable)
            else:
                arguments += map(_quoted, given[name])
    ending = ["--", *arguments] if arguments else []
    return " ".join(["formup", *verb, *options, *map(shlex.quote, command.words), *ending])


def to_resume(command: str) -> str:
    """What to do after a run that has failed or was interrupted."""
    if click.get_current_context().params.get("saved_plan"):
        again = spelled_out(Command("", ()), (), omitted=("force",))
        return f"The saved plan is used up. To resume from here:\n    {again}"
    return f"To resume from here, run {advised(command)} again{_same_options()}."


def _is_consent(command: Command) -> bool:
    """Consent is all that can be added to a saved plan."""
    return bool(command.words) and set(command.words[::2]) <= {"--remove", "--remove-node"}


def _with_saved(
    given: Mapping[str, Sequence[object]], saved: Mapping[str, Sequence[object]]
) -> dict[str, Sequence[object]]:
    """The options of a command that does without the saved plan."""
    merged = {**saved, **given}
    for name in ("params", "reset", "remove", "remove_node"):
        merged[name] = (*saved.get(name, ()), *given.get(name, ()))
    del merged["saved_plan"]
    # A saved plan needs no --yes. Where nobody can be asked, the command in its place does.
    return merged if is_interactive() else merged | {"yes": (True,)}


def _depth(context: click.Context) -> int:
    return 1 + _depth(context.parent) if context.parent else 0


def _each(value: object) -> Sequence[object]:
    return value if isinstance(value, tuple) else [value]


def _quoted(value: object) -> str:
    return shlex.quote(f"{value:g}" if isinstance(value, float) else str(value))


def _option(
    param: click.Option, values: Sequence[object], repeatable: Collection[str]
) -> Iterator[str]:
    flag = param.opts[-1] if param.is_flag else param.opts[0]
    if param.is_flag:
        yield flag
        return
    for each in values:
        key, _, text = str(each).partition("=")
        is_output = param.name == "outputs" and not text.startswith("@")
        if is_output or (param.name == "params" and key not in repeatable):
            variable = re.sub(r"\W|^(?=\d)", "_", key.upper(), flags=re.ASCII)
            yield f'{flag} {shlex.quote(key)}="${{GIVEN_{variable}:?give it again}}"'
        else:
            shown = without_password(str(each)) if param.name == "state" else each
            yield f"{flag} {_quoted(shown)}"


def _same_options() -> str:
    """Their values are not repeated, since one may be a secret."""
    context = click.get_current_context()
    given = (
        name
        for name in context.params.keys() - {"yes", "quiet", "verbose", "force", "keep", "rehearse"}
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    )
    return ", with the same options" * any(given)
