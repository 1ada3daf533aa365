"""What an expression reads: checked before it runs, and turned into dependencies."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from formup._expressions.views import MAP_METHODS
from formup._model.diagnostics import Diagnostics, Place, suggest

# A key, a function that works it out from the variables, or None if only running can tell.
Step: TypeAlias = str | Callable[[Mapping[str, Any]], Any] | None

# Gives the full name of the task that a name stands for where it is written, if there is one.
FindTask: TypeAlias = Callable[[str], str | None]
SELECTORS = ("primary", "here", "nodes")


class VariableUse(Struct, frozen=True):
    """One mention of a variable in an expression, such as `roles.db.primary`."""

    root: str
    path: tuple[Step, ...]
    place: Place
    checked: bool  # false where the template guards against its absence, or binds the name itself
    within: str | None = None  # if it is read through a derived value: where that names tasks


class OutputRead(Struct, frozen=True):
    """A mention of a task's outputs.

    Without a selector, or with `nodes` and no `node`, all of the task's units are read.
    """

    task: str
    place: Place
    selector: str | None
    node: Step = None


class KnownKeys(Struct, frozen=True):
    """The keys that are known to exist at one level of the variables."""

    noun: str
    below: Mapping[str, "KnownKeys | None"]


def may_name_primary(use: VariableUse) -> bool:
    """Return whether what a use reads may depend on which node is a primary."""
    return use.root == "nodes" or not {"primary", "role"}.isdisjoint(use.path)


def flat(noun: str, names: Iterable[str]) -> KnownKeys:
    """Return the known keys of a level below which nothing is checked."""
    return KnownKeys(noun, dict.fromkeys(names))


def nested(path: str, value: object) -> KnownKeys | None:
    """Return the known keys of nested maps that stand at `path`, or None for any other value."""
    if not isinstance(value, dict):
        return None
    below = {key: nested(f"{path}.{key}", item) for key, item in value.items()}
    return KnownKeys(f"key of {path} named", below)


def check_names(
    references: Iterable[VariableUse], names: KnownKeys, diagnostics: Diagnostics
) -> None:
    """Find misspellings, also in branches that no node takes today."""
    for reference in references:
        if reference.checked:
            _check((reference.root, *reference.path), names, reference.place, diagnostics)


def _check(
    path: Iterable[Step], names: KnownKeys | None, place: Place, diagnostics: Diagnostics
) -> None:
    for step in path:
        if names is None or not isinstance(step, str):
            return
        if step not in names.below:
            if step not in MAP_METHODS:
                message = f"there is no {names.noun} '{step}'"
                diagnostics.error(message, place, suggest(step, names.below))
            return
        names = names.below[step]


def find_reads(
    references: Iterable[VariableUse],
    find_task: FindTask,
    outputs: Mapping[str, Collection[str] | None],
    diagnostics: Diagnostics,
) -> Iterator[OutputRead]:
    """Yield the outputs that are read, and report unknown tasks and outputs.

    `outputs` has the declared outputs of every task, or None where that task is faulty.
    """
    for reference in references:
        if reference.root != "tasks":
            continue
        task, rest = split_task(reference.path, find_task)
        if task is None:
            if reference.checked:
                _report_unknown_task(reference, outputs, diagnostics)
            continue
        selector = str(rest[0]) if rest and rest[0] in SELECTORS else None
        node = rest[1] if selector == "nodes" and len(rest) > 1 else None
        node = None if node in MAP_METHODS else node
        declared = outputs[task]
        if declared is not None and reference.checked:
            names = flat(f"output of {task} named", declared)
            if selector == "nodes":
                _check(rest[2:], names, reference.place, diagnostics)
            else:
                fields = KnownKeys("part of a task named", dict.fromkeys(SELECTORS, names))
                _check(rest, fields, reference.place, diagnostics)
        yield OutputRead(task, reference.place, selector, node)


def split_task(path: tuple[Step, ...], find_task: FindTask) -> tuple[str | None, tuple[Step, ...]]:
    """Split the steps after `tasks` into a task's full name, or None, and the rest.

    A task's name may hold dots, and so span several steps.
    """
    words: list[str] = []
    for step in path:
        if not isinstance(step, str):
            break
        words.append(step)
        if task := find_task(".".join(words)):
            return task, path[len(words) :]
    return None, ()


def _report_unknown_task(
    reference: VariableUse, tasks: Collection[str], diagnostics: Diagnostics
) -> None:
    words: list[str] = []
    for step in reference.path:
        if not isinstance(step, str) or (words and step in SELECTORS):
            break
        words.append(step)
    name = ".".join(words)
    if not name:
        message = "a task must be named outright, so that formup knows what to wait for"
        diagnostics.error(message, reference.place, "write tasks.NAME or tasks['NAME']")
    elif hyphened := next((task for task in tasks if task.startswith(f"{name}-")), None):
        remedy = f"'-' means minus here: write tasks['{hyphened}']"
        diagnostics.error(f"there is no task '{name}'", reference.place, remedy)
    elif item := next((task for task in tasks if f".{name}/" in f".{task}"), None):
        remedy = f"name one, as in tasks['{item}'] or tasks['{name}/' ~ each.key]"
        diagnostics.error(
            f"the outputs of '{name}' are those of its items", reference.place, remedy
        )
    else:
        diagnostics.error(f"there is no task '{name}'", reference.place, suggest(name, tasks))
