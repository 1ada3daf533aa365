"""What the engine needs of the world. The clock is that of the event loop."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from formup._model.blueprint import Blueprint
from formup._model.contact import ClaimRequest, Contact
from formup._model.graph import UnitKey
from formup._model.moves import Move
from formup._model.records import Attempt, EntryKind, Snapshot, Spec, UnitRecord, Waited
from formup._model.values import Value
from formup._model.work import Action, Fingerprint, Job, Node, Outcome


class LogSink(Protocol):
    """Takes an attempt's output."""

    offset: int  # how far it has got, in the node's bytes
    hold: bool  # the log must wait until the outputs are known

    def learn(self, outputs: Mapping[str, str]) -> None: ...
    def write(self, at: int, data: bytes) -> None: ...


class Transport(Protocol):
    """Every call raises NodeError once the node has been given up on."""

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Connect, become that user, and tell what is there. Raises NoSuchUser among others."""

    async def log_in(self, node: Node) -> None:
        """Prove that a new login works now, and on it any sudo that this run has used there.

        It shares nothing with an open link, or with a ControlMaster. A node that nobody logs in
        to passes at once.
        """

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        """Return what is there afterwards, which is another state's claim if that has stood."""

    async def facts(self, node: Node) -> dict[str, Any]: ...

    async def run(
        self,
        node: Node,
        journal: str,
        token: str,
        job: Job,
        log: LogSink,
        may_start: Callable[[], bool],
    ) -> Outcome:
        """Bring an attempt to its end, through any number of lost links.

        An attempt that has not started is made void, unless `may_start` says otherwise at the
        last moment. If the node's journal is no longer `journal`, the result is unknown.
        """

    def release(self, node: Node, token: str, job: Job, *, secret: bool) -> None:
        """Let the node drop an attempt whose result is safely stored."""


class Ledger(Protocol):
    """A stack's state. Changes show in `snapshot` at once, and are durable after `commit`."""

    snapshot: Snapshot

    def begin(
        self,
        key: UnitKey,
        host: str,
        journal: str,
        action: Action,
        job: Job,
        spec: Spec,
        parts: Iterable[Fingerprint],
        waited: list[Waited],
    ) -> Attempt: ...
    def log(self, attempt: Attempt, start: int, end: int, data: bytes) -> None: ...
    def finish(self, attempt: Attempt, outcome: Outcome) -> None: ...
    def put_fingerprints(self, parts: Iterable[Fingerprint]) -> None: ...
    def put_unit(self, record: UnitRecord) -> None: ...
    def drop_unit(self, key: UnitKey) -> None: ...

    def put(self, kind: EntryKind, name: str, value: object) -> None:
        """Set an entry of the snapshot, or remove it with None."""

    def rename_attempts(self, move: Move) -> None:
        """Give the attempts, and so their logs, the new names of their tasks and nodes."""

    def created_after(self, node: str, attempt: int) -> set[str]:
        """The tasks whose creation on the node is a later attempt than that one."""

    def last_attempt_on(self, host: str) -> int:
        """The number of the last attempt there that is still in the history, or 0."""

    @property
    def last_pruned_attempt(self) -> int:
        """The highest number that the history no longer has, or 0."""

    def open_draft(self) -> None:
        """Let changes show in the snapshot only. They are lost unless `keep_draft` follows."""

    def keep_draft(self) -> None:
        """Let the next commit store the draft, and whatever changes from now on."""

    def remember(self, blueprint: Blueprint, *, is_applied: bool = True) -> None:
        """Store what must outlast a failure: the order, primaries and generated values.

        Only a blueprint that `is_applied`, and not by a rollback, lifts a task's protection.
        """

    def conclude(self, blueprint: Blueprint, outputs: Mapping[str, Value]) -> None:
        """The stack now is the blueprint: store its outputs, and forget all else."""

    def commit(self) -> None: ...
