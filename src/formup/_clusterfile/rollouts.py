"""Turns a task's `rollout` into the engine's, and refuses one that could not keep its order."""

from collections import Counter

from formup._clusterfile.context import CompileContext
from formup._clusterfile.resolver import Resolver
from formup._clusterfile.scope import NOTHING_YET
from formup._clusterfile.tasks import TaskSpec
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError
from formup._model.names import fold
from formup._model.rollout import Rollout
from formup._model.values import NotYetKnown, as_text
from formup._source.shapes import Fields


class RolloutBuilder:
    """Makes the engine's `Rollout` from the `rollout` key of one task or group."""

    def __init__(self, head: TaskSpec, fields: Fields, context: CompileContext) -> None:
        """Take the task or group that has the rollout, and the fields of that key."""
        self._head = head
        self._fields = fields
        self._context = context
        self._diagnostics = context.diagnostics
        self._tasks = list(head.runnable())

    def _refuse_waits_inside(self) -> None:
        """Report waits by which a node that holds a place would wait for one that has none yet."""
        inside = {task.name for task in self._tasks}
        harmless = ("here", "primary") if self._fields.get("primary") == "first" else ("here",)
        for task in self._tasks:
            wait = self._context.waits[task.name]
            across = {name: wait.edges[name] for name in wait.needs}
            for read in wait.reads:
                if read.selector not in harmless:
                    across.setdefault(read.task, wait.edges[read.task])
            for name in across.keys() & inside:
                self._diagnostics.error(
                    f"this would deadlock: {task.name} {across[name].verb} {name} on other nodes,"
                    " while it keeps them out of the rollout",
                    across[name].place,
                    "on one node, members run in order anyway; to read the primary's outputs, add"
                    " 'primary: first'; else move that task in front of the group",
                )

    def _refuse_other_nodes(self) -> None:
        """Report members that are for different nodes, since they keep their order only on each."""
        placements = self._context.placements
        members = [t for t in self._tasks if not t.members and placements[t.name].nodes]
        if any(placements[task.name].flawed for task in members):
            return
        for task in members:
            first, own = placements[members[0].name], placements[task.name]
            mine, theirs = own.unnarrowed or own.members, first.unnarrowed or first.members
            if mine is not theirs and mine != theirs:
                slip = Diagnostic(
                    f"{task.name} is for {fold(own.nodes)} and {members[0].name} for"
                    f" {fold(first.nodes)}, and a rollout keeps its members in order only on each"
                    " node by itself",
                    task.place,
                    "give the group the 'role' or 'target', and skip a member on some of those"
                    " nodes with 'when'; work for other nodes goes before or after the group",
                )
                self._diagnostics.add_slips(slip)
                return

    def build(self, tasks_by_node: dict[str, tuple[str, ...]]) -> Rollout:
        """Return the rollout for the tasks that may run on each node, and report its mistakes."""
        self._refuse_waits_inside()
        self._refuse_other_nodes()
        fields, resolver = self._fields, Resolver(self._head, self._context)
        placement = resolver.placement
        window = fields.get("window")
        # A member that this run skips still counts towards a quorum.
        members = [*placement.nodes, *tasks_by_node] if window == "quorum" else tasks_by_node
        pools = {node: self._pool(node, resolver) for node in members}
        windows: dict[str, int] = {}
        for pool, size in Counter(pools.values()).items():
            if isinstance(window, int):
                windows[pool] = window
            elif isinstance(window, float):
                windows[pool] = max(1, int(size * window // 100))
        return Rollout(
            name=self._head.name,
            tasks_by_node=tasks_by_node,
            pools=pools,
            windows=windows,
            quorum=self._health_task() if window == "quorum" else None,
            canary=fields.get("canary", 0),
            max_failures=fields.get("max_failures", 0),
            order=fields.get("primary"),
            primary=placement.primary,
        )

    def _health_task(self) -> str | None:
        checked = [task.name for task in self._tasks if task.check]
        if not checked and not self._head.flawed:
            message = "'window: quorum' cannot tell which members are healthy"
            self._diagnostics.error(message, self._fields.place("window"), "add a 'check'")
        if checked and self._context.placements[checked[-1]].unnarrowed is not None:
            message = "'window: quorum' needs a check that all members have, and these items differ"
            remedy = "put the loop into a group, and give that the 'rollout' and a 'check'"
            self._diagnostics.error(message, self._fields.place("window"), remedy)
        return checked[-1] if checked else None

    def _pool(self, node: str, resolver: Resolver) -> str:
        per = self._head.per
        try:
            return as_text(resolver.unit(node, NOTHING_YET).evaluate(per).data) if per else ""
        except NotYetKnown as unknown:
            self._context.placer.primaries.facts_wanted |= unknown.facts_of
            if per and any(reference.root in ("tasks", "inputs") for reference in per.references):
                message = "'per' cannot depend on a task's outputs"
                self._diagnostics.error(message, per.place, "use the node's data or facts")
        except InputError as error:
            self._diagnostics.add(*error.diagnostics)
        return ""
