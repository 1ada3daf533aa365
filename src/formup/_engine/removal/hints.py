"""Suggests the `was` to write, where something that would end has a like that arrives."""

from collections.abc import Collection

from formup._model.blueprint import Blueprint
from formup._model.graph import UnitKey
from formup._model.hosts import HostKind
from formup._model.names import natural
from formup._model.records import Snapshot

_OTHER_STACK = "If these are another environment's nodes, give its stack with --name."


def was_hint(old: str, arriving: Collection[str], blueprint: Blueprint, snapshot: Snapshot) -> str:
    """Return the hint that the most similar of the arriving tasks may be the `old` one."""
    before, tasks = snapshot.tasks.get(old), blueprint.tasks
    keys = before.keys if before else ()
    # An item with another key is another item.
    arriving = [n for n in arriving if not (keys and n in tasks) or tasks[n].keys in ((), keys)]
    if not arriving:
        return ""
    new = _closest(old, arriving)
    after = tasks.get(new)
    if not (after and after.keys):
        return f"If {new} is {old} renamed, give it 'was: {old}'."
    if before and keys and before.loop != after.loop:
        return f"If {after.loop} is {before.loop} renamed, give it 'was: {before.loop}'."
    was = f"{{{{ {old!r} if each.key == {after.keys[-1]!r} else '' }}}}"
    return f'If {new} is {old} renamed, give it: was: "{was}"'


def task_hint(ended: list[UnitKey], blueprint: Blueprint, snapshot: Snapshot) -> str:
    """Return the hint for a task that ends while another seems to take its place."""
    task, nodes = ended[0][0], {node for _, node in ended}
    if task in blueprint.tasks or blueprint.conventions.has_derived_tasks:
        return ""
    if task in snapshot.tasks and any(
        t.loop == snapshot.tasks[task].loop != "" for t in blueprint.tasks.values()
    ):
        return ""  # Its loop is still there.
    known = {task for task, _ in snapshot.units}
    for name, formers in blueprint.formers.tasks.items():
        if task in formers and name in known:
            return f"{name} has run under its own name already, so its 'was' moves nothing."
    keys = (v.key for v in blueprint.graph.vertices if isinstance(v.key, tuple))
    new = {key[0]: None for key in keys if key[0] not in known and key[1] in nodes}
    is_resource = HostKind.of(ended[0][1]).holds_resources
    return "" if is_resource else was_hint(task, new, blueprint, snapshot)


def node_hint(role: str, gone: Collection[str], blueprint: Blueprint, snapshot: Snapshot) -> str:
    """Return the hint for nodes of a role that have left the file, if others arrive."""
    new = [node for node in blueprint.nodes if node not in snapshot.established_nodes]
    if not (new and gone):
        return ""
    old = min(gone, key=natural)
    if role not in blueprint.roles and _is_numbered(old, role, snapshot.node(old).transport):
        roles = [
            name
            for name, nodes in blueprint.roles.items()
            if name not in snapshot.roles
            if any(_is_numbered(node, name, blueprint.nodes[node].transport) for node in nodes)
        ]
        if roles:
            return f"If role {_closest(role, roles)} is {role} renamed, give it 'was: {role}'."
    # A login would have recognised the machine, so one that has been met is another.
    met = {name for name, known in snapshot.nodes.items() if known.machine}
    new = [n for n in new if n not in met or blueprint.nodes[n].transport == "local"]
    if not new:
        return _OTHER_STACK
    heir = _closest(old, [node for node in blueprint.roles.get(role, ()) if node in new] or new)
    return f"If {heir} is {old} renamed, write 'nodes: {{{heir}: {{was: {old}}}}}'. {_OTHER_STACK}"


def _is_numbered(node: str, role: str, transport: str) -> bool:
    """Return whether a node is named as those of a role with `{local: N}` are."""
    return transport == "local" and node.startswith(role) and node.removeprefix(role).isdecimal()


def _closest(name: str, candidates: Collection[str]) -> str:
    import difflib

    return difflib.get_close_matches(name, list(candidates)[:2000], n=1, cutoff=0)[0]
