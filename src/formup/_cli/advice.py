"""Spells out the commands that formup advises, which depend on how the running one was given."""

import inspect
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

import click
from click.core import ParameterSource

from formup import Stack
from formup._cli.terminal import is_interactive
from formup._model.diagnostics import Command
from formup._model.names import fold
from formup._model.options import LinkOptions, declared
from formup._model.text import without_password

# An option with the name of an argument of `Stack` is passed to it, and tells which stack is meant.
STACK_ARGUMENTS = {*inspect.signature(Stack).parameters, *declared(LinkOptions)}
# These commands go by the state, so parameters would only make the advice longer.
_NEED_NO_PARAMS = {"destroy", "forget", "history", "logs", "outputs", "release", "shell", "status"}
_OF_PARAMS = {"params", "param_files"}

Given = dict[str, Sequence[object]]  # the values on a command line, by click's parameter name


def is_rehearsal() -> bool:
    """Return whether the running command is about stand-ins, and not about the real nodes."""
    context = click.get_current_context()
    return bool(context.params.get("rehearse")) or context.command.name == "shell"


def offered(
    *commands: Command, repeatable: Collection[str] = (), omitted: Collection[str] = ()
) -> str:
    """Return each command's purpose and, below it, the line to paste into a shell.

    Of commands that differ only in their one argument, such as a `forget` for each of many nodes,
    the first stands for all.
    """
    alike: dict[Command | str, list[Command]] = {}
    for command in dict.fromkeys(commands):
        has_one_argument = len(command.words) == 1 and not command.words[0].startswith("-")
        alike.setdefault(command.verb if has_one_argument else command, []).append(command)
    lines = []
    for first, *others in alike.values():
        lines.append(f"{first.purpose}:\n    {spelled_out(first, repeatable, omitted)}")
        if others:
            lines.append(f"and likewise for {fold(other.words[0] for other in others)}")
    return "\n  ".join(lines)


def spelled_out(
    command: Command, repeatable: Collection[str] = (), omitted: Collection[str] = ()
) -> str:
    """Return the whole command line, with options from the running command or its saved plan.

    A command without a verb is the running one again, and takes over all its options but the
    `omitted`. Another takes over those that tell which stack is meant, as far as it has them. In a
    rehearsal it gets `--rehearse`, so that no advice is ever for the real nodes, and an `apply`
    gets `--keep`, so that it does not end the stand-ins that it is advised for.

    The value of a `-P` is shown only if its name is among the `repeatable`. Any other may be a
    secret, and the shell is to take it from a variable.
    """
    context = click.get_current_context()
    verb = command.verb or context.command_path.removeprefix(context.find_root().command_path + " ")
    given: Given = {
        name: value if isinstance(value, tuple) else [value]
        for name, value in context.params.items()
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    }
    if "saved_plan" in given and (command.verb or not _is_consent(command)):
        from formup._stack.saved_command import saved_command

        saved = saved_command(context.params["saved_plan"])
        # A plan saves only those parameters that are no secret.
        public = _keys(saved.options.get("params", ())) - _keys(context.params["params"])
        repeatable = public.union(repeatable)
        given, verb = _with_saved(given, saved.options), command.verb or saved.verb
    target = _command_named(verb, context)
    if command.verb:
        given = _taken_over(given, verb, target)
        # A call's values are its own: one that is resumed has them, and an apply must not keep any.
        if "--resume" in command.words or (context.command.name, verb) == ("do", "apply"):
            given = {name: values for name, values in given.items() if name not in _OF_PARAMS}
    if verb == "image":  # It concerns neither stand-ins nor real nodes.
        given.pop("rehearse", None)
    elif is_rehearsal() or "--rehearse" in command.words:
        given["rehearse"] = [True]
    options: list[str] = []
    arguments: list[str] = []
    for param in target.params:
        values = given.get(param.name or "", ()) if param.name not in omitted else ()
        if isinstance(param, click.Argument):
            arguments += map(_quoted, values)
        else:
            options += (_option(param, value, repeatable) for value in values)
    # --rehearse is among the options by now, if the command has it at all.
    words = [shlex.quote(word) for word in command.words if word != "--rehearse"]
    if command.verb in ("apply", "do") and is_rehearsal() and "--keep" not in words:
        options.append("--keep")
    ending = ["--", *arguments] if arguments else []
    return " ".join(["formup", verb, *options, *words, *ending])


def _command_named(verb: str, context: click.Context) -> click.Command:
    command = context.find_root().command
    for word in verb.split():
        assert isinstance(command, click.Group)
        command = command.get_command(context, word) or command
    return command


def _taken_over(given: Given, verb: str, target: click.Command) -> Given:
    """Return those of the given options that lead another command to the same stack."""
    if not any(param.name == "file" for param in target.params):
        # It is about a whole state, and an option of the same name may mean something else there.
        return {"state": given["state"]} if "state" in given else {}
    unneeded = {"params", "reset"} if verb in _NEED_NO_PARAMS else set()
    return {
        name: given[name] for name in given.keys() & {"file", "yes", *STACK_ARGUMENTS} - unneeded
    }


def _keys(assignments: Iterable[str]) -> frozenset[str]:
    return frozenset(word.partition("=")[0] for word in assignments)


def _is_consent(command: Command) -> bool:
    """Return whether the command only adds consent, which is all that a saved plan can be given."""
    return bool(command.words) and set(command.words[::2]) <= {"--remove", "--remove-node"}


def _with_saved(given: Given, saved: Mapping[str, Sequence[object]]) -> Given:
    """Return the options of a command that does without the saved plan."""
    merged = {**saved, **given}
    for name in ("params", "reset", "remove", "remove_node", "newest"):
        merged[name] = (*saved.get(name, ()), *given.get(name, ()))
    del merged["saved_plan"]
    # A saved plan needs no --yes. Where nobody can be asked, the command in its place does.
    return merged if is_interactive() else merged | {"yes": (True,)}


def _quoted(value: object) -> str:
    return shlex.quote(f"{value:g}" if isinstance(value, float) else str(value))


def _option(param: click.Parameter, value: object, repeatable: Collection[str]) -> str:
    """Return an option with one value, or with a variable in place of what may be a secret."""
    if value is True:
        return param.opts[-1]
    flag, (key, _, text) = param.opts[0], str(value).partition("=")
    is_output = param.name == "outputs" and not text.startswith("@")
    if is_output or (param.name == "params" and key not in repeatable):
        variable = re.sub(r"\W|^(?=\d)", "_", key.upper(), flags=re.ASCII)
        return f'{flag} {shlex.quote(key)}="${{GIVEN_{variable}:?give it again}}"'
    return f"{flag} {_quoted(without_password(str(value)) if param.name == 'state' else value)}"
