"""The commands that the engine advises in more than one place."""

from collections.abc import Iterable

from formup._model.diagnostics import Command
from formup._model.graph import UnitKey
from formup._model.hosts import original_name
from formup._model.names import natural, target_of
from formup._model.records import Spec

LOOK_AT_THE_NODE = "look at the node"  # goes with `settle`


def settle(key: UnitKey, spec: Spec | None) -> tuple[Command, ...]:
    """Return the two ways on from an unknown result. Either touches that unit and no other."""
    task, node = key[0], original_name(key[1])
    # What runs once has one unit, on whichever node is the primary by then.
    is_once = spec is not None and spec.once
    limit = () if is_once else ("--limit", node)
    return (
        Command("if it is done there", ("--assume", task, *limit), "adopt"),
        Command("to run it again", ("--force", task if is_once else f"{task}@{node}")),
    )


def go_without(nodes: Iterable[str]) -> Command:
    """Return the command that goes on without these nodes for now."""
    return Command("to go on without it", ("--without", target_of(nodes)))


def forget(nodes: Iterable[str]) -> tuple[Command, ...]:
    """Return the commands that give these nodes up."""
    names = sorted(map(original_name, nodes), key=natural)
    return tuple(Command(f"if {name} is gone for good", (name,), "forget") for name in names)
