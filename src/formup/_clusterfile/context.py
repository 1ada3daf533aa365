"""What the stages of compiling a cluster share."""

import functools

from formup._clusterfile.hosts import HostFinder
from formup._clusterfile.placement import Placer
from formup._clusterfile.scope import ClusterScope
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.waits import WaitFinder
from formup._model.diagnostics import Diagnostics
from formup._model.records import Snapshot
from formup._model.work import Digest


class CompileContext:
    """A cluster set against its stored state: where each task runs, and what it waits for.

    Making one places the tasks and looks up the names in them, and reports the mistakes of both.
    """

    def __init__(
        self, cluster: ClusterSpec, snapshot: Snapshot, digest: Digest, diagnostics: Diagnostics
    ) -> None:
        self.cluster = cluster
        self.snapshot = snapshot
        self.digest = digest
        self.diagnostics = diagnostics
        self.ranks = {name: rank for rank, name in enumerate(cluster.tasks)}  # in the files
        self.placer = Placer(cluster, snapshot, diagnostics)
        self.placements = self.placer.placements
        self.hosts = HostFinder(cluster, self.placer, diagnostics)
        self.scope = ClusterScope(cluster, self.placer, snapshot)
        self.finder = WaitFinder(cluster, self.placements, diagnostics)
        self.scope.task_finder = self.finder.task_finder
        self.waits = {name: self.finder.of(task) for name, task in cluster.tasks.items()}
        self.unit_hosts: dict[str, tuple[str, ...]] = {}  # of each task, once it is compiled
        # Returns what a function makes of the snapshot, and calls it only once.
        self.from_state = functools.cache(lambda query: query(snapshot))
