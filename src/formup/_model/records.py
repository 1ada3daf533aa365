"""What the state remembers of a stack. Stored: add fields with defaults, and rename none."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from formup._model.graph import TaskRecord, UnitKey
from formup._model.hosts import HostKind
from formup._model.masking import NOT_SHOWN
from formup._model.moves import Labels, Move, past_names
from formup._model.providing import Discovery
from formup._model.secrecy import UNSEEN
from formup._model.values import Value
from formup._model.work import Action, Fingerprint, Job, Machine, Node, Teardown, Work

# The maps of a snapshot that `Ledger.put` sets.
EntryKind: TypeAlias = Literal[
    "nodes",
    "facts",
    "tasks",
    "roles",
    "primaries",
    "leaders",
    "slots",
    "generated",
    "established_nodes",
    "metadata",
    "moves",
    "unproven",
    "healthy",
    "probed",
]

# What may have undone a unit's work, or is yet to: another node's being the primary, a teardown
# that it has run ahead of, the teardown of its group, or a task that has taken its place.
Lapse: TypeAlias = Literal["", "primary", "teardown", "group", "successor"]


class Spec(Struct, frozen=True, omit_defaults=True):
    """As much of a unit's work as is needed to compare, collect and tear it down."""

    parts: dict[str, str]  # name to digest
    teardown: Teardown | None = None
    secrets: tuple[str, ...] = ()
    secret_outputs: tuple[str, ...] = ()
    idempotent: bool = False
    once: bool = False
    audit: Job | None = None
    when_replaced: Teardown | None = None
    lapsed: Lapse = ""
    # With secrets: the parts that only the key can compare. None if any of them may be.
    keyed: tuple[str, ...] | None = None
    is_exact: bool = False  # its templates were rendered with their line ends and headers
    is_unread: bool = False  # it stands for one that is encrypted, of which nothing is known

    @classmethod
    def of(cls, work: Work) -> "Spec":
        parts = {
            name: part for name, part in work.fingerprints.items() if isinstance(part, Fingerprint)
        }
        keyed = (name for name, part in parts.items() if part.is_keyed or part.shown == NOT_SHOWN)
        return cls(
            {name: part.digest for name, part in parts.items()},
            work.teardown,
            tuple(sorted(work.secrets)),
            tuple(sorted(work.secret_outputs)),
            work.idempotent,
            work.once,
            work.audit,
            work.when_replaced,
            keyed=tuple(keyed) if work.secrets else None,
            is_exact=True,
        )

    def has(self, name: str, part: Fingerprint) -> bool:
        """Return whether it has this very part, be it secret now, then, or neither."""
        stored = self.parts.get(name, "")
        return stored == part.digest or stored in part.digests(keyed=self.may_be_keyed(name))

    def has_parts_of(self, work: Work) -> bool:
        parts = {
            name: part for name, part in work.fingerprints.items() if isinstance(part, Fingerprint)
        }
        return parts.keys() == self.parts.keys() and all(map(self.has, parts, parts.values()))

    def may_be_keyed(self, name: str) -> bool:
        return bool(self.secrets) and (self.keyed is None or name in self.keyed)


class UnreadOutputs(dict[str, Value]):
    """Stands for outputs that are encrypted, in a plan without the key."""

    def __missing__(self, name: str) -> Value:
        return UNSEEN


class UnitRecord(Struct, frozen=True, gc=False):
    """A unit as its latest finished attempt left it.

    Attempts are numbered in order, so a watcher is owed a run exactly when the `changed` of the
    watched unit is above its own `succeeded`. No debt is stored that a crash could lose.

    A `lost` unit is one that its node no longer has. An `unstarted` one is a group's, which is
    there only so that its teardown undoes what the members have begun. A `once` unit has
    `succeeded` as soon as its script has, whatever became of its check.
    """

    task: str
    node: str
    status: Literal["done", "failed", "unknown", "lost", "unstarted"]
    action: Action
    spec: Spec
    outputs: dict[str, Value]
    attempt: int
    succeeded: int = 0
    changed: int = 0


class Attempt(Struct, frozen=True):
    """One start of a unit. It is in the state before the node hears of it."""

    number: int
    token: str  # its name in the node's journal
    task: str
    node: str
    host: str  # where it runs: `node`, but for a teardown on a survivor
    journal: str  # the token of the journal that knows of it
    action: Action
    spec: Spec
    job: Job

    @property
    def key(self) -> UnitKey:
        return (self.task, self.node)

    def record(
        self, old: UnitRecord | None, status: Literal["done", "failed", "unknown"], *, changed: bool
    ) -> UnitRecord:
        """What becomes of the unit's record, its outputs aside."""
        return UnitRecord(
            *self.key,
            status=status,
            action=self.action,
            spec=self.spec,
            outputs=old.outputs if old else {},
            attempt=self.number,
            succeeded=self.number if status == "done" else old.succeeded if old else 0,
            changed=self.number if changed else old.changed if old else 0,
        )


class Waited(Struct, frozen=True, gc=False, array_like=True):
    """A unit that had to end before an attempt could start."""

    task: str
    node: str
    barrier: str = ""  # what users know that wait as


class RunNotes(Struct, frozen=True):
    planned: dict[str, int] = {}  # the units of each task
    problems: list[str] = []  # those that are no unit's
    is_partial: bool = False


class NodeRecord(Struct, frozen=True, omit_defaults=True):
    node: Node
    machine: Machine | None = None
    is_claimed: bool = False  # and so its journal has reached every attempt that the state has
    users: tuple[str, ...] = ()  # who have journals of their own there, through sudo
    ssh_config: str = ""  # the one through which `machine` was seen
    # Its journal may have got this far without the history showing it. None if nobody has looked.
    reached: int | None = None

    @property
    def goes_by_ssh_config(self) -> bool:
        """Whether it has a known machine, and an SSH config could lead its name to another."""
        return bool(self.machine) and self.node.transport == "ssh" and not self.node.origin


class RolloutSlot(Struct, frozen=True):
    """A node's place in a rollout, from its first unit there until its last is done."""

    node: str
    since: int  # the last attempt before it
    owed: tuple[str, ...]  # tasks that were due then. A revert must not leave a node drained.

    @staticmethod
    def key(rollout: str, node: str) -> str:
        return f"{node} {rollout}"


def health_key(unit: UnitKey) -> str:
    return f"{unit[1]} {unit[0]}"


class Snapshot(Struct):
    """A stack's state in memory. The ledger keeps it in step with what it stores."""

    id: str = ""
    run: int = 0  # the one that is under way
    has_key: bool = False  # the stack has used one
    lacks_key: bool = False  # and this command does without: it can plan, and no more
    server_url: str = ""  # where nodes reach `formup serve`, once that has run on this state
    server_ca: str = ""  # and what they trust there
    discoveries: dict[str, Discovery] = {}  # by provider
    units: dict[UnitKey, UnitRecord] = {}
    open_attempts: dict[UnitKey, Attempt] = {}
    nodes: dict[str, NodeRecord] = {}
    facts: dict[str, dict[str, Any]] = {}
    tasks: dict[str, TaskRecord] = {}
    roles: dict[str, tuple[str, ...]] = {}  # with the nodes that have yet to finish leaving
    primaries: dict[str, str] = {}  # scope to node
    leaders: dict[str, str] = {}  # scope to the node that a probe found last
    slots: dict[str, RolloutSlot] = {}
    generated: dict[str, str] = {}
    established_nodes: dict[str, bool] = {}  # nodes that were there when an apply ended well
    metadata: dict[str, Any] = {}  # what a front end has to remember, under names of its own
    moves: dict[str, Move] = {}  # by the number of the run that made each
    unproven: dict[str, str] = {}  # `once` tasks that may have run or not, with the reason
    healthy: dict[str, bool] = {}  # by `health_key`: the check has passed before the unit ever ran
    probed: dict[str, int] = {}  # by scope: the last attempt before its leader was last found
    last_attempt: int = 0
    last_earlier_attempt: int = 0  # before this run

    @property
    def move(self) -> Move:
        """What this run has renamed."""
        return self.moves.get(str(self.run), Move())

    def secrets(self) -> set[str]:
        """Return those of all units, and of their outputs."""
        specs = {id(record.spec): record.spec for record in self.units.values()}.values()
        outputs = (value for record in self.units.values() for value in record.outputs.values())
        found = {text for spec in specs for text in spec.secrets}
        return found.union(*(value.secrets for value in outputs))

    def task_labels(self) -> Labels:
        return Labels.known({name: task.label or name for name, task in self.tasks.items()})

    def node_labels(self) -> Labels:
        """A name that a node has had still leads to its folder, so no other node can have that."""
        past = (old for old, new in past_names(self.moves, "nodes") if new in self.nodes)
        return Labels.known({name: known.node.label for name, known in self.nodes.items()}, past)

    def is_lent(self, node: Node) -> bool:
        """Whether it is a provider's machine that may live on once it is given back."""
        survey = self.discoveries.get(node.origin.provider) if node.origin else None
        return bool(survey and survey.lends)

    def node(self, name: str) -> Node:
        """As it is remembered. A host that is no machine needs no record."""
        return self.nodes[name].node if HostKind.of(name).is_machine else Node.virtual(name)
