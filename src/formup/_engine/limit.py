"""Finds what a limited run would have to wait for in vain."""

from collections.abc import Collection, Iterable, Iterator

from formup._engine.walk import Walk
from formup._model.graph import Expansion, Key, Removal, Unit, UnitKey, Vertex


def unmet(
    vertices: tuple[Vertex, ...], planned: Collection[UnitKey], left_out: set[UnitKey]
) -> dict[tuple[str, str], set[str]]:
    """Map a planned task and one that it waits for to the nodes where that one is left out."""
    found: dict[tuple[str, str], set[str]] = {}
    walk = Walk(vertices)
    while vertex := walk.take():
        if vertex.key in left_out:
            continue
        if not isinstance(vertex, Expansion) and vertex.key in planned:
            for task, node in _ahead_in_rollout(vertex, left_out):
                found.setdefault((vertex.key[0], task), set()).add(node)
        walk.done(vertex.key)
    stuck = next((v for v in vertices if v.key in planned and not walk.is_done(v.key)), None)
    if stuck:
        for task, node in _causes(stuck.after, walk, left_out):
            found.setdefault((stuck.key[0], task), set()).add(node)
    return found


def _ahead_in_rollout(vertex: Unit | Removal, left_out: set[UnitKey]) -> Iterator[UnitKey]:
    rollout = vertex.rollout
    if rollout and rollout.primary and rollout.primary in rollout.passages and rollout.order:
        ahead: Iterable[str] = ()
        if rollout.order == "first" and vertex.host != rollout.primary:
            ahead = [rollout.primary]
        elif rollout.order == "last" and vertex.host == rollout.primary:
            ahead = rollout.passages
        keys = ((task, node) for node in ahead for task in rollout.passages[node])
        yield from (key for key in keys if key in left_out)


def _causes(after: Iterable[Key], walk: Walk, left_out: set[UnitKey]) -> Iterator[UnitKey]:
    keys = list(after)
    seen = set(keys)
    for key in keys:
        if key in left_out and not isinstance(key, str):
            yield key
        elif not walk.is_done(key) and (vertex := walk.vertex(key)):
            unseen = set(vertex.after) - seen
            seen |= unseen
            keys += unseen
