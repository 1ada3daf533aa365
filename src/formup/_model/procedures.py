"""The calls of procedures, and the names by which their tasks are told from the stack's."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._model.moves import service_scope

COMMAND = "do "  # what a call's command starts with, in the history
_TASK = re.compile(r"do:([\w:-]+)\.")


class Call(Struct, frozen=True, omit_defaults=True):
    """One call of a procedure, which may take several runs. The last one of each is stored."""

    procedure: str
    since: int  # the last attempt before it
    run: int = 0  # the one that has begun it
    params: dict[str, Any] = {}  # its own, and those of the stack's that it was given
    is_secret: bool = False  # one of them is
    limit: tuple[str, ...] | None = None
    is_done: bool = False
    target: str | None = None  # the `--limit` as it was given
    pinned: dict[str, str] = {}  # by scope: the node on which its `once` tasks run

    def has(self, task: str, attempt: int) -> bool:
        """Return whether an attempt is part of this very call."""
        return procedure_of(task) == self.procedure and attempt > self.since

    def renamed(self, procedure: str) -> "Call":
        """Return it as a call of this procedure, whose service has had another name."""
        old, new = (name.rpartition(".")[0] for name in (self.procedure, procedure))
        params = {
            new + name.removeprefix(old) if name.startswith(f"{old}.") else name: data
            for name, data in self.params.items()
        }
        scopes = {service_scope(old): service_scope(new)}
        pinned = {scopes.get(scope, scope): node for scope, node in self.pinned.items()}
        return replace(self, procedure=procedure, params=params, pinned=pinned)


def group_of(procedure: str) -> str:
    """Return the name that stands for all tasks of a procedure. Theirs start with it and a dot."""
    return f"do:{procedure.replace('.', ':')}"


def procedure_of(task: str) -> str:
    """Return the procedure that a task's name tells of, or "" if it tells of none."""
    found = _TASK.match(task)
    return found[1].replace(":", ".") if found else ""
