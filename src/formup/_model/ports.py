"""What the engine needs of the world. The clock is that of the event loop."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from formup._model.blueprint import Blueprint
from formup._model.contact import ClaimRequest, Contact
from formup._model.graph import UnitKey
from formup._model.moves import Move
from formup._model.records import Attempt, EntryKind, Snapshot, Spec, UnitRecord, Waited
from formup._model.values import Value
from formup._model.work import Action, Fingerprint, Job, Node, Outcome


class LogSink(Protocol):
    """Takes an attempt's output as it arrives from the node."""

    offset: int  # how far it has got, in the node's bytes
    hold: bool  # the log must wait until the outputs are known

    def learn(self, outputs: Mapping[str, str]) -> None:
        """Take the attempt's outputs, so that the secret ones are masked in the log."""

    def write(self, at: int, data: bytes) -> None:
        """Take the bytes that start at position `at` of the node's log. There may be a gap."""


QUERY_PREFIX = "run-"  # of the tokens of attempts that only look


class RemoteCommands(Protocol):
    """Runs commands on nodes for the program of a joint job."""

    async def run(
        self, name: str, user: str | None, token: str, arguments: dict[str, Any]
    ) -> tuple[Outcome, bytes]:
        """Start the command with this token on a node, unless it has started, and await its reply.

        Raises NodeError.
        """

    def release(self, name: str, user: str | None, token: str) -> None:
        """Let the node drop a reply that the program has."""


class Dispatch(Struct, frozen=True):
    """An attempt as it is handed to a transport, to be started, followed or collected."""

    journal: str  # the token of the node's journal that the attempt was stored for
    token: str  # the attempt's name in that journal
    job: Job
    log: LogSink
    may_start: Callable[[], bool]  # It is asked at the last moment. A no means collect-only.
    remote: RemoteCommands | None = None  # for a joint job

    @property
    def only_looks(self) -> bool:
        """Whether it is a query, which is not recorded, and does no harm if it is lost."""
        return self.token.startswith(QUERY_PREFIX)


class Transport(Protocol):
    """Reaches hosts and runs jobs on them.

    It reconnects by itself. Every call raises NodeError once the node has been given up on.
    """

    async def greet(self, node: Node, user: str | None = None) -> Contact:
        """Connect, become that user, and tell what is there. Raises NoSuchUser among others."""

    async def log_in(self, node: Node) -> None:
        """Prove that a new login works now, and on it any sudo that this run has used there.

        It shares nothing with an open link, or with a ControlMaster. A node that nobody logs in
        to passes at once.
        """

    async def claim(self, node: Node, request: ClaimRequest) -> Contact:
        """Ask a node to remember a claim, or to drop it.

        Return what is there afterwards, which is another state's claim if that has stood.
        """

    async def facts(self, node: Node) -> dict[str, Any]:
        """Gather a node's facts."""

    async def run(self, node: Node, dispatch: Dispatch) -> Outcome:
        """Bring an attempt to its end, through any number of lost links.

        The node's journal knows the attempt by its `token`. So one and the same request starts the
        job, follows it while it runs, or fetches its result, and after a lost link it is simply
        sent again.

        An attempt that has not started, and may not, is made void. If the node has another journal
        by now, the result is unknown.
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
    ) -> Attempt:
        """Record a new attempt with a fresh token, and return it.

        It is in `snapshot.open_attempts` until `finish`. Commit before its host hears of it.
        """

    def log(self, attempt: Attempt, start: int, end: int, data: bytes) -> None:
        """Store a piece of an attempt's output, with its positions in the node's log."""

    def finish(self, attempt: Attempt, outcome: Outcome) -> None:
        """Record how an attempt has ended. The unit's own record is left to `put_unit`."""

    def reassign(self, attempt: Attempt, node: str) -> None:
        """Make an open attempt that of its task's unit on another node. Its host stays."""

    def put_fingerprints(self, parts: Iterable[Fingerprint]) -> None:
        """Store what each digest stands for, so that a later plan can show the difference."""

    def put_unit(self, record: UnitRecord) -> None:
        """Store a unit's record, in place of any earlier one."""

    def drop_unit(self, key: UnitKey) -> None:
        """Remove a unit's record."""

    def put(self, kind: EntryKind, name: str, value: object) -> None:
        """Set an entry of the snapshot, or remove it with None."""

    def rename_attempts(self, move: Move) -> None:
        """Give the attempts, and so their logs, the new names of their tasks and nodes."""

    def created_after(self, node: str, attempt: int) -> set[str]:
        """Return the tasks whose creation on the node is a later attempt than that one."""

    def last_attempt_on(self, host: str) -> int:
        """Return the number of the last attempt on a host that is still in the history, or 0."""

    @property
    def last_pruned_attempt(self) -> int:
        """The highest number of an attempt that the history no longer has, or 0."""

    def open_draft(self) -> None:
        """Let changes show in the snapshot only. They are lost unless `keep_draft` follows."""

    def keep_draft(self) -> None:
        """Let the next commit store the draft, and whatever changes from now on."""

    def remember(self, blueprint: Blueprint, *, is_applied: bool = True) -> None:
        """Store what must outlast a failure: the order, primaries and generated values.

        Only a blueprint that `is_applied`, and not by a rollback, lifts a task's protection.
        """

    def conclude(self, blueprint: Blueprint, outputs: Mapping[str, Value]) -> None:
        """Record that the stack is all that the blueprint says.

        Its outputs are stored, and the entries that the blueprint lacks are forgotten.
        """

    def commit(self) -> None:
        """Make all changes so far durable, in one transaction. An open draft is left out."""
