"""Where a stored unit's work belongs today, and what its job is told there."""

from collections.abc import Mapping

from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.hosts import LOCALHOST
from formup._model.records import Snapshot
from formup._model.work import At, Job, Node


def hosts_today(at: At, blueprint: Blueprint, snapshot: Snapshot) -> Mapping[str, str]:
    """Return the hosts that a stored `at` stands for, each with the user to become there.

    The file decides. Where it selects nobody, as on `destroy`, the last hosts that are left do.
    """
    if LOCALHOST in at.hosts:
        return at.hosts
    selected = blueprint.locate(at)
    if not at.scope:
        # A newcomer has none of the work, and may lack what it takes to look for it.
        older = snapshot.established_nodes
        selected = {n: user for n, user in selected.items() if n in at.hosts or n in older}
    if selected:
        return selected
    if not at.scope:
        return {name: user for name, user in at.hosts.items() if name in snapshot.nodes}
    last = (snapshot.last_leader(at.scope), snapshot.primaries.get(at.scope), *at.hosts)
    primary = next((name for name in last if name in snapshot.nodes), None)
    primary = primary or _any_member(at.scope, snapshot)
    user = next(iter(at.hosts.values()), at.user or "")
    return {primary: at.hosts.get(primary, user)} if primary else {}


def _any_member(scope: str, snapshot: Snapshot) -> str | None:
    """Return a machine that is left of a scope whose primary was given up."""
    tasks = {name for name, task in snapshot.tasks.items() if task.scope == scope}
    machines = {name for name, known in snapshot.nodes.items() if known.machine}
    return next((node for task, node in snapshot.units if task in tasks and node in machines), None)


def on_behalf_of(node: Node, job: Job, user: str) -> Job:
    """Return a job as another host runs it for a node, through sudo if there is a `user`."""
    return replace(job, env=node.variables | job.env, user=user or None)
