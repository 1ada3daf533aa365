"""Answers questions about a stack, without its lock and, secrets aside, without its key."""

from typing import Any

import msgspec
from msgspec import Struct

from formup._model.events import RunFinished
from formup._model.logs import join_pieces
from formup._model.names import natural
from formup._state.database import Database
from formup._state.reading import ENTRY_TYPES
from formup._state.vault import Vault

_ATTEMPT = (
    "SELECT a.attempt, a.run, a.task, a.node, a.action, coalesce(a.status, ?2), a.started, a.ended,"
    " coalesce(a.changed, 0), a.exit_code, coalesce(a.message, '') FROM attempts a"
)


class AttemptView(Struct, frozen=True):
    attempt: int
    run: int
    task: str
    node: str
    action: str
    status: str
    started: float
    ended: float | None
    changed: bool
    exit_code: int | None
    message: str


class RunView(Struct, frozen=True):
    run: int
    command: str
    who: str
    started: float
    ended: float | None
    status: str
    summary: RunFinished | None


class Views:
    """`live` tells whether a controller holds the lock, which is what an open attempt means."""

    def __init__(self, database: Database, stack: str, *, live: bool) -> None:
        self._database = database
        self._stack = stack
        self._live = live

    def entries(self, kind: str, vault: Vault | None = None) -> dict[str, Any]:
        query = "SELECT name, value FROM entries WHERE stack = ? AND kind = ? ORDER BY rowid"
        return {
            name: msgspec.json.decode(
                vault.open(value) if vault else value, type=ENTRY_TYPES.get(kind, Any)
            )
            for name, value in self._database.rows(query, self._stack, kind)
        }

    def shown(self, digest: str) -> str:
        query = "SELECT value FROM blobs WHERE stack = ? AND digest = ?"
        return b"".join(row[0] for row in self._database.rows(query, self._stack, digest)).decode()

    def units(self) -> list[AttemptView]:
        """The latest attempt of every unit that the stack has."""
        with self._database.consistent():
            found = self._attempts("JOIN units u USING (stack, attempt) WHERE stack = ?1")
            found += self._attempts("WHERE stack = ?1 AND status IS NULL")
        return self._in_order(found)

    def latest(self, run: int | None = None) -> list[AttemptView]:
        """The latest attempt of every unit that ever started, or of those in one run."""
        condition = "WHERE stack = ?1 AND (status IS NOT 'void' OR message != '')"
        return self._in_order(self._attempts(f"{condition} AND coalesce(run = ?3, 1)", run))

    def runs(self) -> list[RunView]:
        """Newest first."""
        runs: list[RunView] = []
        for run, command, who, started, ended, stored in self._database.rows(
            "SELECT run, command, who, started, ended, summary FROM runs WHERE stack = ?"
            " ORDER BY run DESC",
            self._stack,
        ):
            summary = msgspec.json.decode(stored, type=RunFinished) if stored else None
            unfinished = "running" if self._live and not runs else "killed"
            status = summary.status if summary else unfinished
            runs.append(RunView(run, command, who, started, ended, status, summary))
        return runs

    def log(self, attempt: int) -> str:
        query = "SELECT start, stop, data FROM logs WHERE stack = ? AND attempt = ? ORDER BY start"
        pieces = self._database.rows(query, self._stack, attempt)
        return b"".join(join_pieces(pieces)).decode(errors="replace")

    def last_line(self, attempt: int) -> str:
        query = "SELECT data FROM logs WHERE stack = ? AND attempt = ? ORDER BY start DESC LIMIT 3"
        data = b"".join(row[0] for row in self._database.rows(query, self._stack, attempt)[::-1])
        return data.rstrip().rpartition(b"\n")[2][-200:].decode(errors="replace")

    def _attempts(self, rest: str, *values: object) -> list[AttemptView]:
        open_status = "running" if self._live else "detached"
        rows = self._database.rows(f"{_ATTEMPT} {rest}", self._stack, open_status, *values)
        return msgspec.convert(
            [dict(zip(AttemptView.__struct_fields__, row, strict=True)) for row in rows],
            list[AttemptView],
            strict=False,
        )

    def _in_order(self, attempts: list[AttemptView]) -> list[AttemptView]:
        latest = {(a.task, a.node): a for a in sorted(attempts, key=lambda a: a.attempt)}
        ranks = {name: (task.step, task.rank) for name, task in self.entries("tasks").items()}
        first = {task: index for index, task in enumerate(dict.fromkeys(t for t, _ in latest))}
        places = {node: natural(node) for node in {node for _, node in latest}}
        return sorted(
            latest.values(),
            key=lambda a: (ranks.get(a.task, (0, 0)), first[a.task], places[a.node]),
        )
