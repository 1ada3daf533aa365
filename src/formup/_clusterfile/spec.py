"""A cluster as its files declare it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from formup._clusterfile.derived import Derivations
from formup._clusterfile.params import Params
from formup._clusterfile.services import Service
from formup._clusterfile.tasks import TaskSpec
from formup._expressions.expression import Expression
from formup._expressions.verbatim import Verbatim
from formup._inventory.nodes import Inventory


class ProcedureScope(Struct, frozen=True):
    """The part of a cluster that is a procedure's."""

    group: str  # what the names of its tasks start with
    service: str | None
    tasks: frozenset[str]  # with its groups


class ClusterSpec(Struct, frozen=True):
    """A cluster as its files declare it, before its tasks are placed on nodes."""

    params: Params
    inventory: Inventory
    services: dict[str, Service]
    roots: list[TaskSpec]  # services' first, as they stand in the files
    tasks: dict[str, TaskSpec]  # all that have units
    outputs: dict[str, Expression]
    # The variables that providers add: nested maps, whose leaves may be functions of the results.
    provided: Mapping[str, Any] = {}
    # The text outside of tasks that has braces and is not templated, each with its service.
    verbatim: Sequence[tuple[str | None, Verbatim]] = ()
    derived: Derivations = field(default_factory=Derivations)
    depends_on_nodes: bool = False  # with other nodes, its tasks have to be read again
    is_lone: bool = False  # it is one machine beside the cluster, whose `derived` values it shares
    # If set, only its tasks get units. The others are there for their stored outputs.
    procedure: ProcedureScope | None = None

    def has_units_of(self, task: str) -> bool:
        """Return whether a task is to run: in a procedure, the stack's are not."""
        return self.procedure is None or task in self.procedure.tasks

    def all_tasks(self) -> Iterator[TaskSpec]:
        """Yield every task and group, each group before its members."""
        return (task for root in self.roots for task in root.with_members())
