"""The stacks that have come through Heat's API, and their events."""

import time
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from formup._model.graph import is_within
from formup._state.database import Database, Statement
from formup._state.vault import Vault

_T = TypeVar("_T")

UNHEALTHY = "CHECK_FAILED"
HEALTHY = "CHECK_COMPLETE"
_EMPTY_TEMPLATE = '{"heat_template_version": "2013-05-23"}'
_KEPT_EVENTS = 10_000  # of one stack
_PRUNE_EVENTS = (
    "DELETE FROM events WHERE stack = ?1 AND event <="
    " (SELECT event FROM events WHERE stack = ?1 ORDER BY event DESC LIMIT 1 OFFSET ?2)"
)


class StackRequest(Struct, frozen=True):
    """All that a client has sent for a stack.

    It is stored: add fields with defaults, rename none.
    """

    template: str
    environments: list[tuple[str, str]]  # each a name and a text
    files: dict[str, str]
    parameters: dict[str, Any]
    tags: list[str] | None
    timeout_mins: int | None = None
    rolls_back: bool = False  # when its creation or update fails
    previous: "StackRequest | None" = None  # the one that it has updated

    def rolled_back(self) -> "StackRequest":
        """Return the request before this one, which for a creation is an empty template."""
        earlier = self.previous or StackRequest(_EMPTY_TEMPLATE, [], {}, {}, self.tags)
        return replace(earlier, timeout_mins=self.timeout_mins, rolls_back=self.rolls_back)


class Submission(Struct, frozen=True):
    """A submitted stack, and the status of its latest action."""

    stack: str
    id: str
    action: Literal["CREATE", "UPDATE", "DELETE", "ROLLBACK"]
    status: Literal["IN_PROGRESS", "COMPLETE", "FAILED"]
    reason: str
    created: float
    updated: float | None

    @property
    def state(self) -> str:
        """Its action and its status in one word, as Heat shows them."""
        return f"{self.action}_{self.status}"


class StackEvent(Struct, frozen=True):
    """A change in the status of a submitted stack, or of one of its resources."""

    number: int
    time: float
    resource: str  # empty for the stack itself
    status: str
    reason: str


class Submissions:
    """The submitted stacks of a state. Their requests and outlines are sealed."""

    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    def all(self) -> list[Submission]:
        """Return all submitted stacks, newest first."""
        return self._select("ORDER BY created DESC")

    def find(self, word: str) -> Submission | None:
        """Return the stack with this id, or else with this name, or None."""
        return next(iter(self._select("WHERE ?1 IN (id, stack) ORDER BY id != ?1", word)), None)

    def has(self, stack: str) -> bool:
        """Return whether the stack of this name came through the API."""
        return bool(self._select("WHERE stack = ?", stack))

    def is_taken(self, stack: str) -> bool:
        """Return whether a stack has this name, even one that was applied from a file."""
        query = "SELECT 1 FROM {} WHERE stack = ? LIMIT 1"
        tables = ("submissions", "entries", "units")
        return any(self._database.rows(query.format(table), stack) for table in tables)

    def outline(self, stack: str, kind: type[_T]) -> _T:
        """Return a stack's outline, decoded as `kind`."""
        return msgspec.json.decode(self._sealed("outline", stack), type=kind)

    def request(self, stack: str) -> StackRequest:
        """Return the request of a stack's latest creation or update."""
        return msgspec.json.decode(self._sealed("request", stack), type=StackRequest)

    def begin(
        self, stack: str, identity: str, action: str, outline: Struct, request: StackRequest
    ) -> None:
        """Store a stack's new request, and mark its action as in progress."""
        if action == "UPDATE":
            request = replace(request, previous=replace(self.request(stack), previous=None))
        sealed = map(self._seal, (outline, request))
        statement = (
            "INSERT INTO submissions VALUES (?1, ?2, ?3, '', '', ?4, NULL, ?5, ?6) ON CONFLICT"
            " (stack) DO UPDATE SET action = ?3, updated = ?4, outline = ?5, request = ?6"
        )
        store = (statement, (stack, identity, action, time.time(), *sealed))
        start = _status_change(stack, action, "IN_PROGRESS", f"Stack {action} started")
        self._database.write([store, (_PRUNE_EVENTS, (stack, _KEPT_EVENTS)), *start])

    def set_status(self, stack: str, action: str, status: str, reason: str) -> None:
        """Change a stack's status, and add the event for that."""
        self._database.write(_status_change(stack, action, status, reason))

    def fail(self, stack: str, action: str, reason: str) -> None:
        """Mark an action as failed, and begin the rollback if the request has asked for one.

        It is one transaction, so that no crash comes between the two.
        """
        statements = _status_change(stack, action, "FAILED", reason)
        if action in ("CREATE", "UPDATE") and self.request(stack).rolls_back:
            statements += self._rollback(stack)
        self._database.write(statements)

    def begin_rollback(self, stack: str) -> None:
        """Put a stack's previous request back, and mark its rollback as in progress."""
        self._database.write(self._rollback(stack))

    def put_outline(self, stack: str, outline: Struct) -> None:
        """Store a newer outline for the request that a stack has."""
        statement = "UPDATE submissions SET outline = ? WHERE stack = ?"
        self._database.write([(statement, (self._seal(outline), stack))])

    def deadline(self, stack: str) -> float | None:
        """Return when the action that is in progress times out, or None if it never does."""
        if not (minutes := self.request(stack).timeout_mins):
            return None
        query = "SELECT time FROM events WHERE stack = ? AND resource = '' ORDER BY event DESC"
        return float(self._database.rows(f"{query} LIMIT 1", stack)[0][0]) + minutes * 60

    def remove(self, stack: str) -> None:
        """Remove a stack's submission, with its events and deliveries."""
        tables = ("submissions", "events", "deliveries")
        self._database.write((f"DELETE FROM {t} WHERE stack = ?", [stack]) for t in tables)

    def add_event(self, stack: str, resource: str, status: str, reason: str) -> None:
        """Add an event for one of a stack's resources."""
        self._database.write([_event(stack, resource, status, reason)])

    def events(self, stack: str) -> list[StackEvent]:
        """Return a stack's events, oldest first."""
        query = "SELECT event, time, resource, status, reason FROM events WHERE stack = ?"
        return [StackEvent(*row) for row in self._database.rows(f"{query} ORDER BY event", stack)]

    def unhealthy(self, stack: str) -> dict[str, StackEvent]:
        """Return the event that has marked each unhealthy resource, by its path.

        A mark holds until an update succeeds, or it is reset, or a resource around it is.
        """
        marks: dict[str, StackEvent] = {}
        for event in self.events(stack):
            if event.status == UNHEALTHY:
                marks[event.resource] = event
            elif event.status == HEALTHY:
                marks = {
                    path: m for path, m in marks.items() if not is_within(path, event.resource)
                }
            elif (event.resource, event.status) == ("", "UPDATE_COMPLETE"):
                marks = {}
        return marks

    def forced(self, stack: str, tasks: Iterable[str]) -> set[str]:
        """Return those of the tasks that are in an unhealthy resource, and have not run since."""
        marks = self.unhealthy(stack)
        events = self.events(stack) if marks else []
        started = {e.resource: e.number for e in events if e.status.endswith("_IN_PROGRESS")}
        return {
            task
            for task in tasks
            for path, mark in marks.items()
            if is_within(task, path) and started.get(task, 0) < mark.number
        }

    def _rollback(self, stack: str) -> list[Statement]:
        request = self._seal(self.request(stack).rolled_back())
        statement = "UPDATE submissions SET request = ?, updated = ? WHERE stack = ?"
        start = _status_change(stack, "ROLLBACK", "IN_PROGRESS", "Stack ROLLBACK started")
        return [(statement, (request, time.time(), stack)), *start]

    def _seal(self, value: Struct) -> bytes:
        return self._vault.seal(msgspec.json.encode(value), True)

    def _select(self, rest: str, *values: object) -> list[Submission]:
        query = f"SELECT {', '.join(Submission.__struct_fields__)} FROM submissions {rest}"
        return [Submission(*row) for row in self._database.rows(query, *values)]

    def _sealed(self, column: str, stack: str) -> bytes:
        query = f"SELECT {column} FROM submissions WHERE stack = ?"
        return self._vault.open(self._database.rows(query, stack)[0][0])


def _status_change(stack: str, action: str, status: str, reason: str) -> list[Statement]:
    statement = "UPDATE submissions SET action = ?, status = ?, reason = ? WHERE stack = ?"
    event = _event(stack, "", f"{action}_{status}", reason)
    return [(statement, (action, status, reason, stack)), event]


def _event(stack: str, resource: str, status: str, reason: str) -> Statement:
    statement = "INSERT INTO events (stack, time, resource, status, reason) VALUES (?, ?, ?, ?, ?)"
    return statement, (stack, time.time(), resource, status, reason)
