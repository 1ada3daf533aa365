"""What a front end hands to the engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from formup._model.graph import Graph, Results, UnitKey
from formup._model.moves import Formers
from formup._model.records import TaskRecord
from formup._model.rollout import Probe, Rollout
from formup._model.values import Value
from formup._model.work import Job, Node


class Tentative(Struct, frozen=True):
    """A mark that is `final` only once the whole stack is as the blueprint says."""

    meanwhile: Any
    final: Any


class Shrink(Struct, frozen=True):
    """A provider's role that is to have fewer nodes, where the provider picks those that go."""

    resource: UnitKey
    size: int


class Listed(Struct, frozen=True):
    """A resource of a template."""

    type: str
    id: str
    needs: tuple[str, ...]  # by name, beside it


class Outline(Struct, frozen=True):
    """What Heat's API tells of a stack. It is stored, and free of secrets."""

    description: str = ""
    parameters: dict[str, dict[str, Any]] = {}  # each one's declaration, or else its value
    outputs: dict[str, str] = {}  # their descriptions
    resources: dict[str, Listed] = {}  # by path
    tasks: tuple[str, ...] = ()


class Blueprint(Struct, frozen=True):
    """A stack as it should be. The empty one stands for `destroy`."""

    graph: Graph = Graph()
    nodes: Mapping[str, Node] = {}
    tasks: Mapping[str, TaskRecord] = {}
    primaries: Mapping[str, str] = {}
    probes: Mapping[str, Probe] = {}  # by scope
    facts_wanted: frozenset[str] = frozenset()  # without them, this is a guess
    generated: Mapping[str, str] = {}
    outputs: Mapping[str, Callable[[Results], Value]] = {}
    secrets: frozenset[str] = frozenset()
    keeps_once: bool = False  # a rollback, which tears down nothing that has run once
    marks: Mapping[str, Any] = {}
    removes_last: bool = False  # teardowns come after all else, also on nodes that stay
    expected: frozenset[str] = frozenset()  # nodes that stand for machines that have yet to be made
    # What runs in place of all this, which is a forecast. Then a new survey and plan are made.
    prelude: "Blueprint | None" = None
    outline: Callable[[], Outline] = Outline
    family: Callable[[str], str] = str  # the name under which a task is shown with its like
    absence: Callable[[str, str], str] = lambda task, node: "it is not for this node"
    roles: Mapping[str, tuple[str, ...]] = {}
    shrinks: Mapping[str, Shrink] = {}  # by role
    rollouts: Mapping[str, Rollout] = {}  # by name, also those whose units are all skipped
    # For the tasks whose check tells a quorum's health: that check on a node, skipped or not.
    audits: Mapping[str, Callable[[str, Results], Job | None]] = {}
    once: tuple[str, ...] = ()  # the tasks that run once
    # Done for the primary or for the others, on nodes that are on the other side now.
    displaced: frozenset[UnitKey] = frozenset()
    formers: Formers = Formers()
    replaces_tasks: bool = False  # giving a task another node is the way to replace it
    unlabelled: Callable[[str], str] = str  # a part's name, without any task's label in it
    # The outputs of a unit that is taken as done, from those that the operator has given for it.
    assumed_outputs: Callable[[dict[str, str]], dict[str, str]] = dict
    # For a generated value that users do not know by its name: the values that are made from it.
    made_from: Mapping[str, Sequence[str]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.nodes or self.outputs or self.generated or self.marks)
