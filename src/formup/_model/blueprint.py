"""What a front end hands to the engine."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from formup._model.diagnostics import Place
from formup._model.graph import Graph, Results, TaskRecord, UnitKey
from formup._model.moves import Formers
from formup._model.rollout import Probe, Rollout
from formup._model.rotation import Rotation
from formup._model.values import Value
from formup._model.work import At, Node, Work


class Tentative(Struct, frozen=True):
    """A value in a blueprint's metadata that changes once the run has ended well.

    The state has `meanwhile` from the start of the run, and `final` when the whole stack is as the
    blueprint says.
    """

    meanwhile: Any
    final: Any


class Shrink(Struct, frozen=True):
    """A provider's role that is to have fewer nodes, where the provider picks those that go."""

    resource: UnitKey
    size: int


class Pruning(Struct, frozen=True, kw_only=True):
    """What a run does about the stored units that its graph lacks. By default it tears all down."""

    only_on: frozenset[str] | None = None  # if set, those of any other host are left alone
    spares_once: bool = False  # what has run once is not torn down, even if it has a teardown
    keeps_protection: bool = False  # a protected task stays so, though the blueprint lacks that
    follows_updates: bool = False  # on a node that stays, only new units wait for the teardowns
    # Nodes that are put to a new use. An expansion may place units there, so it waits likewise.
    handed_over: frozenset[str] = frozenset()

    def covers(self, host: str) -> bool:
        """Return whether the run tears down what the graph lacks on a host."""
        return self.only_on is None or host in self.only_on


class Conventions(Struct, frozen=True, kw_only=True):
    """How a front end names and treats its tasks. The defaults suit tasks that a file lists."""

    # The tasks are derived from resources. Giving one another node is the way to replace it, and
    # one that the blueprint lacks need not have left, since they come in as expansions run.
    has_derived_tasks: bool = False
    family: Callable[[str], str] = str  # gives the name under which a task is shown with its like
    absence: Callable[[str, str], str] = lambda task, node: "it is not for this node"
    unlabelled: Callable[[str], str] = str  # takes any task's label out of a fingerprint's name
    # Gives the outputs of a unit that is taken as done, from those that the operator has given.
    assumed_outputs: Callable[[dict[str, str]], dict[str, str]] = dict
    describe: Callable[[], Any] = dict  # gives the front end's own account of the stack
    # For a generated value that users do not know by its name: the values that are made from it.
    made_from: Mapping[str, Sequence[str]] = {}


class FetchedPath(Struct, frozen=True):
    """A path on the controller that a unit fetches to, and where the file says so."""

    path: str
    task: str
    node: str
    place: Place


class Blueprint(Struct, frozen=True, kw_only=True):
    """A stack as it should be. The empty one stands for `destroy`."""

    # What there is to run, and where.
    graph: Graph = Graph()
    nodes: Mapping[str, Node] = {}
    tasks: Mapping[str, TaskRecord] = {}
    roles: Mapping[str, tuple[str, ...]] = {}
    once: tuple[str, ...] = ()  # the tasks that run once
    formers: Formers = Formers()
    pruning: Pruning = Pruning()
    fetched: Sequence[FetchedPath] = ()
    at: Mapping[str, Collection[str]] = {}  # for each task with `at`, the hosts that do its work
    # Gives the hosts that a stored `at` selects among these nodes, each with its user.
    locate: Callable[[At], Mapping[str, str]] = lambda at: {}

    # Who leads, and who may be taken out of service.
    primaries: Mapping[str, str] = {}  # by scope
    probes: Mapping[str, Probe] = {}  # by scope
    # Units that were done for the primary or for the others, on nodes that have changed sides.
    displaced: frozenset[UnitKey] = frozenset()
    rollouts: Mapping[str, Rollout] = {}  # by name, also those whose units are all skipped
    # For the tasks whose check tells a quorum's health: their work on a node, skipped or not.
    audits: Mapping[str, Callable[[str, Results], Work | None]] = {}

    # What the state is to keep besides the units.
    outputs: Mapping[str, Callable[[Results], Value]] = {}
    generated: Mapping[str, str] = {}  # the values of parameters that formup has made up
    rotations: Mapping[str, Rotation] = {}  # as in `Snapshot`, and so is `previous`
    previous: Mapping[str, str] = {}
    metadata: Mapping[str, Any] = {}  # as in `Snapshot.metadata`. A value may be `Tentative`.
    secrets: frozenset[str] = frozenset()  # all that the front end has met

    # What is not settled yet.
    facts_wanted: frozenset[str] = frozenset()  # nodes, without whose facts all this is a guess
    expected: frozenset[str] = frozenset()  # nodes that stand for machines that have yet to be made
    shrinks: Mapping[str, Shrink] = {}  # by role
    # If set, only this runs, and the rest is a forecast. Then the run discovers and plans anew.
    provision_stage: "Blueprint | None" = None

    conventions: Conventions = Conventions()

    @property
    def is_empty(self) -> bool:
        """Whether nothing of the stack is to remain."""
        return not (self.nodes or self.outputs or self.generated or self.metadata)
