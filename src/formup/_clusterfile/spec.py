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

    def all_tasks(self) -> Iterator[TaskSpec]:
        """Yield every task and group, each group before its members."""
        return (task for root in self.roots for task in root.with_members())
