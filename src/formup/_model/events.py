"""What the engine reports as it works. With `--json` these are printed as they are."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from formup._model.diagnostics import Command, Diagnostic
from formup._model.work import Action

UnitStatus: TypeAlias = Literal["done", "failed", "unknown", "detached"]
RunStatus: TypeAlias = Literal["done", "failed", "interrupted", "declined"]


class _Event(Struct, frozen=True, tag_field="event"):
    """The base of all events. In JSON, the field `event` tells which one it is."""


class UnitStarted(_Event, frozen=True, tag="unit_started"):
    """A unit is about to run, or an earlier run's attempt is being collected."""

    task: str
    node: str
    action: Action
    reason: str
    at: str = ""  # the host that does its work, if it has `at`. Each of those has its own events.


class UnitFinished(_Event, frozen=True, tag="unit_finished"):
    """A unit has ended, or was not allowed to start.

    `detached` means that the node was lost from sight, and the unit may still be running.
    """

    task: str
    node: str
    status: UnitStatus
    changed: bool = False
    exit_code: int | None = None
    seconds: float = 0.0
    message: str = ""
    remedy: str = ""
    output: str = ""  # the end of it, unless the unit is done
    commands: tuple[Command, ...] = ()
    not_rehearsed: str = ""  # what a stand-in has left undone, such as loading a kernel module
    at: str = ""  # the host that has done its work, if it has `at`
    has_more: bool = False  # it is done on that host, and the unit goes on to another


class UnitOutput(_Event, frozen=True, tag="unit_output"):
    """Some of what a unit has printed. It goes only to those who ask for output.

    The text is whole lines, but for the last of a unit.
    """

    task: str
    node: str
    text: str


class NodeFailed(_Event, frozen=True, tag="node_failed"):
    """A node cannot be reached or used, so nothing more starts on it in this run."""

    node: str
    message: str
    remedy: str
    commands: tuple[Command, ...] = ()


class Stopped(_Event, frozen=True, tag="stopped"):
    """A rollout cannot go on safely."""

    message: str
    remedy: str = ""
    commands: tuple[Command, ...] = ()


class Notice(_Event, frozen=True, tag="notice"):
    """Something that the operator should know, about one node or about the run."""

    node: str | None
    message: str
    commands: tuple[Command, ...] = ()


class FilesChanged(_Event, frozen=True, tag="files_changed"):
    """The files that a rehearsal has added, changed and removed on one stand-in."""

    node: str
    added: list[str]
    changed: list[str]
    removed: list[str]


class RunFinished(_Event, frozen=True, tag="run_finished"):
    """The run has ended. It counts the units by what became of them."""

    status: RunStatus
    done: int
    failed: int
    unchanged: int
    not_started: int
    detached: int
    seconds: float


Event: TypeAlias = (
    UnitStarted | UnitFinished | NodeFailed | Stopped | Notice | FilesChanged | RunFinished
)
Listener: TypeAlias = Callable[[Event], None]


def unit_name(task: str, node: str, at: str = "") -> str:
    """Return the words for a unit, with the host that does its work if that is given."""
    return f"{task} on {node} at {at}" if at else f"{task} on {node}"


def failure_in(event: Event) -> Diagnostic | None:
    """Return the failure that an event reports as a diagnostic, or None if it reports none."""
    match event:
        case UnitFinished() if event.status != "done":
            message = (
                f"{unit_name(event.task, event.node, event.at)}: {event.status}: {event.message}"
            )
            notes = tuple(event.output.splitlines())
            return Diagnostic(message, None, event.remedy, notes, commands=event.commands)
        case NodeFailed():
            message = f"{event.node} cannot be used: {event.message}"
            return Diagnostic(message, None, event.remedy, commands=event.commands)
        case Stopped():
            return Diagnostic(event.message, None, event.remedy, commands=event.commands)
    return None
