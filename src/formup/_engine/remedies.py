"""The commands that the engine advises in more than one place."""

from collections.abc import Iterable

from formup._model.diagnostics import Command
from formup._model.graph import UnitKey
from formup._model.hosts import LOCALHOST, original_name
from formup._model.names import natural, target_of
from formup._model.procedures import procedure_of
from formup._model.records import Spec

LOOK_AT_THE_NODE = "look at the node"  # goes with `settle`


def settle(key: UnitKey, spec: Spec | None) -> tuple[Command, ...]:
    """Return the two ways on from an unknown result. Either touches that unit and no other."""
    task, node = key[0], original_name(key[1])
    if procedure_of(task):
        unit = task if node == LOCALHOST else f"{task}@{node}"
        return (
            resume(task, "if it is done there", "--assume", unit),
            resume(task, "to run it again", "--force", unit),
        )
    # What runs once has one unit, on whichever node is the primary by then.
    is_sole = node == LOCALHOST or (spec is not None and spec.once)
    limit = () if is_sole else ("--limit", node)
    return (
        Command("if it is done there", ("--assume", task, *limit), "adopt"),
        Command("to run it again", ("--force", task if is_sole else f"{task}@{node}")),
    )


def resume(task: str, purpose: str, *words: str) -> Command:
    """Return the command that continues the call of the procedure that has this task."""
    return Command(purpose, (procedure_of(task), "--resume", *words), "do")


def go_without(nodes: Iterable[str]) -> Command:
    """Return the command that goes on without these nodes for now."""
    return Command("to go on without it", ("--without", target_of(nodes)))


def forget(nodes: Iterable[str]) -> tuple[Command, ...]:
    """Return the commands that give these nodes up."""
    names = sorted(map(original_name, nodes), key=natural)
    return tuple(Command(f"if {name} is gone for good", (name,), "forget") for name in names)
