"""Finds what each task waits for, by the names that it mentions and the outputs that it reads."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from formup._clusterfile.cluster import ClusterSpec
from formup._clusterfile.placement import Placement
from formup._clusterfile.tasks import Mention, TaskSpec
from formup._expressions import references
from formup._expressions.references import KnownKeys, OutputRead, VariableUse
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.facts import GATHERED
from formup._source.cycles import Edge


class TaskWaits(Struct):
    needs: list[str] = []
    watch: list[str] = []
    reads: list[OutputRead] = []
    edges: dict[str, Edge] = {}


def outward(name: str, within: str) -> Iterable[str]:
    """The full names that a name may stand for, the nearest first."""
    while within:
        yield f"{within}.{name}"
        within = within.rpartition(".")[0]
    yield name


class WaitFinder:
    def __init__(
        self, cluster: ClusterSpec, placements: Mapping[str, Placement], diagnostics: Diagnostics
    ) -> None:
        self._placements = placements
        self._cluster = cluster
        self._diagnostics = diagnostics
        self._outputs = {t.name: None if t.flawed else t.outputs for t in cluster.tasks.values()}
        # What each name stands for. A group or a service stands for all of its tasks.
        self._named: dict[str, list[str]] = {
            service: [task.name for task in cluster.tasks.values() if task.service == service]
            for service in cluster.services
        }
        self._named |= {t.name: [m.name for m in t.runnable()] for t in cluster.all_tasks()}
        declared = {key for member in cluster.inventory.members.values() for key in member.facts}
        facts = references.flat("fact", GATHERED | declared)
        self._node = KnownKeys("node field", {**references.NODE.below, "facts": facts})

    def find_task(self, name: str, within: str) -> str | None:
        """The task whose outputs a name refers to."""
        full = next((full for full in outward(name, within) if full in self._named), None)
        task = self._cluster.tasks.get(full or "")
        return task.name if task and not task.members else None

    def of(self, task: TaskSpec) -> TaskWaits:
        waits = TaskWaits()
        waits.needs = self._mentioned(task.needs, "needs", waits)
        waits.watch = self._mentioned(task.watch, "watches", waits)
        waits.reads = self.reads(list(task.references()), task)
        for read in waits.reads:
            waits.edges.setdefault(read.task, Edge("reads the outputs of", read.place))
        for other in self._providers_of(task):
            waits.watch.append(other.name)
            waits.edges.setdefault(
                other.name, Edge(f"reads the {task.action.consumes} of", task.place)
            )
        for member in self._named[task.name][:-1] if task.members else ():
            waits.watch.append(member)
            waits.edges.setdefault(member, Edge("comes after its member", task.place))
        return waits

    def reads(self, found: list[VariableUse], task: TaskSpec | None) -> list[OutputRead]:
        cluster = self._cluster
        group = KnownKeys("field", {"nodes": None, "primary": self._node, "params": None})
        # `when` may be there to skip the task where a role does not exist.
        guarded = bool(task and task.when)
        variables: dict[str, KnownKeys | None] = {
            "params": references.flat(
                "parameter", cluster.params.visible(task.service if task else None)
            ),
            "roles": None
            if guarded
            else KnownKeys("role", dict.fromkeys(cluster.inventory.roles, group)),
            "services": None
            if guarded
            else KnownKeys("service", dict.fromkeys(cluster.services, group)),
            "nodes": None,
            "tasks": None,
            **{name: references.nested(name, its) for name, its in cluster.provided.items()},
        }
        if task:
            inputs = None if task.flawed else references.flat("input", task.inputs)
            variables |= {"node": self._node, "primary": self._node, "inputs": inputs}
        references.check_names(found, KnownKeys("variable", variables), self._diagnostics)
        wanted = [r for r in found if not (r.path and self._is_absent(str(r.path[0])))]
        within = task.within if task else ""
        return list(
            references.find_reads(
                wanted, lambda name: self.find_task(name, within), self._outputs, self._diagnostics
            )
        )

    def _providers_of(self, task: TaskSpec) -> Iterable[TaskSpec]:
        """Yield the tasks on a task's nodes that provide the data that its action consumes."""
        wanted, mine = task.action.consumes, self._placements[task.name].members
        if wanted:
            for other in self._cluster.tasks.values():
                if other.action.provides == wanted and mine & self._placements[other.name].members:
                    yield other

    def _is_absent(self, name: str) -> bool:
        """Whether it belongs to a service that no role lists."""
        service = self._cluster.services.get(name.partition(".")[0])
        return service is not None and service.fields is None and not self._named.get(name)

    def _mentioned(self, mentions: list[Mention], verb: str, waits: TaskWaits) -> list[str]:
        found: list[str] = []
        for mention in mentions:
            name, place = mention.name.text, mention.name.place
            full = next((f for f in outward(name, mention.within) if f in self._named), None)
            if full is None and not self._is_absent(name):
                brief = {known.removeprefix(f"{mention.within}.") for known in self._named}
                nested = [known for known in brief if known.endswith(f".{name}")]
                remedy = f"did you mean '{nested[0]}'?" if nested else suggest(name, brief)
                self._diagnostics.error(f"there is no task '{name}'", place, remedy)
            for task in self._named[full] if full else ():
                found.append(task)
                waits.edges.setdefault(task, Edge(verb, place))
        return found
