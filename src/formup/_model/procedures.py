"""The calls of procedures, and the names by which their tasks are told from the stack's."""

import re
from typing import Any

from msgspec import Struct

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

    def has(self, task: str, attempt: int) -> bool:
        """Return whether an attempt is part of this very call."""
        return procedure_of(task) == self.procedure and attempt > self.since


def group_of(procedure: str) -> str:
    """Return the name that stands for all tasks of a procedure. Theirs start with it and a dot."""
    return f"do:{procedure.replace('.', ':')}"


def procedure_of(task: str) -> str:
    """Return the procedure that a task's name tells of, or "" if it tells of none."""
    found = _TASK.match(task)
    return found[1].replace(":", ".") if found else ""
