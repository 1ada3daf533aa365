"""Finds what is valid piece by piece, and wrong as a whole."""

import posixpath
from collections.abc import Mapping

from formup._clusterfile.actions import REBOOT
from formup._clusterfile.cluster import Cluster
from formup._clusterfile.placement import Placement
from formup._clusterfile.tasks import Task
from formup._clusterfile.waits import Waits
from formup._model.diagnostics import Diagnostics
from formup._model.names import fold


def check(
    cluster: Cluster,
    placements: Mapping[str, Placement],
    waits: Mapping[str, Waits],
    diagnostics: Diagnostics,
) -> None:
    holders: dict[tuple[str, str], Task] = {}
    for task in cluster.tasks.values():
        mine, wait = placements[task.name], waits[task.name]
        theirs = [placements[name].members for name in wait.watch]
        if task.watch and mine.nodes and any(theirs) and all(map(mine.members.isdisjoint, theirs)):
            diagnostics.warn(
                f"task '{task.name}' shares no node with what it watches, so that does nothing",
                task.watch[0].name.place,
                "to follow a change on other nodes, read an output of that task",
            )
        nodes = (cluster.inventory.members[name].node for name in mine.nodes)
        if task.action is REBOOT and any(node.transport == "local" for node in nodes):
            message = "rebooting a local node would reboot this machine"
            diagnostics.error(message, task.place, "keep the task off local nodes")
        for deed, name in () if task.when or task.only else task.action.holdings:
            other = holders.setdefault((deed, posixpath.normpath(name.text)), task)
            if other is not task and (both := mine.members & placements[other.name].members):
                message = f"task '{other.name}' {deed} too, on {fold(both)}"
                report = diagnostics.error if task.action.is_tool else diagnostics.warn
                report(message, name.place, "let one task have it")
