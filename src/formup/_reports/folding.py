"""Folds a plan's units by task, into a graph that a person can take in."""

import heapq
from collections.abc import Container
from typing import Literal

from msgspec import Struct

from formup._engine.plan import Plan
from formup._engine.walk import Walk
from formup._model.graph import Barrier, Expansion, Key, Removal, UnitKey, Vertex

_ALL = "\n"  # in place of one node


class GraphTask(Struct, frozen=True):
    """One without nodes is the end of a step, or has yet to learn them."""

    name: str
    nodes: list[str]
    needs: list[str]  # on other nodes
    follows: list[str]  # on each node by itself
    rollout: str  # its terms, in words
    planned: int  # how many of its units would run
    running: list[str]  # on these nodes


class Box(Struct):
    """A task, or with no units the end of a step."""

    units: list[UnitKey] = []
    # `node`: each node waits only for its own unit of that one.
    after: dict[str, Literal["node", "all"]] = {}
    rollout: str = ""


def unit_key(vertex: Vertex) -> Key:
    """As a plan has it."""
    return vertex.placeholder if isinstance(vertex, Expansion) else vertex.key


def folded(plan: Plan, wanted: Container[Key] | None = None) -> dict[str, Box]:
    """Each comes after those that it waits for. What is not `wanted` only hands waits on."""
    walk = Walk(plan.vertices)
    while taken := walk.take():
        walk.done(taken.key)
    boxes: dict[str, Box] = {}
    names: dict[Key, str] = {}
    sources: dict[Key, dict[str, str]] = {}  # the nearest boxes behind each, and on which node
    for vertex in filter(None, map(walk.vertex, walk.passed)):
        behind: dict[str, str] = {}
        for key in vertex.after:
            for name, node in sources[key].items():
                behind[name] = node if behind.get(name, node) == node else _ALL
        key = unit_key(vertex)
        is_wanted = wanted is None or key in wanted
        if isinstance(vertex, Barrier):
            name, host = vertex.label if behind else "", ""
        else:
            action = "delete" if isinstance(vertex, Removal) else ""
            name, host = plan.shown_as(key[0], action) if is_wanted else "", key[1]
        sources[vertex.key] = {name: host or _ALL} if name else behind
        if name:
            names[vertex.key] = name
            box = boxes.get(name) or boxes.setdefault(name, Box())
            _add(box, vertex, host, behind)
    return _reduced(_in_order(boxes, [names[v.key] for v in plan.vertices if v.key in names]))


def _add(box: Box, vertex: Vertex, host: str, behind: dict[str, str]) -> None:
    if isinstance(key := unit_key(vertex), tuple):
        box.units.append(key)
    if not isinstance(vertex, Barrier | Expansion) and vertex.rollout:
        box.rollout = vertex.rollout.name
    for name, node in behind.items():
        box.after[name] = "all" if node != host else box.after.get(name, "node")


def _in_order(boxes: dict[str, Box], preferred: list[str]) -> dict[str, Box]:
    """Units have no cycle, but tasks may, as in a rollout. The file's order then decides."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(preferred))}
    missing = {name: set(box.after) - {name} for name, box in boxes.items()}
    followers: dict[str, list[str]] = {name: [] for name in boxes}
    for name, earlier in missing.items():
        for other in earlier:
            followers[other].append(name)
    queue = [(bool(missing[name]), rank, name) for name, rank in ranks.items()]
    heapq.heapify(queue)
    ordered: dict[str, Box] = {}
    while queue:
        if (name := heapq.heappop(queue)[2]) not in ordered:
            box = boxes[name]
            box.after = {other: kind for other, kind in box.after.items() if other in ordered}
            ordered[name] = box
            for follower in followers[name]:
                missing[follower].discard(name)
                if not missing[follower]:
                    heapq.heappush(queue, (False, ranks[follower], follower))
    return ordered


def _reduced(boxes: dict[str, Box]) -> dict[str, Box]:
    """Leave out a wait that others imply. One for all nodes is implied only by its like."""
    bits = {name: 1 << index for index, name in enumerate(boxes)}
    reach: dict[str, dict[str, int]] = {}
    for name, box in boxes.items():
        implied = {"node": 0, "all": 0}
        for other, kind in box.after.items():
            implied["node"] |= reach[other]["node"]
            implied["all"] |= reach[other]["node" if kind == "all" else "all"]
        box.after = {o: kind for o, kind in box.after.items() if not implied[kind] & bits[o]}
        for other, kind in box.after.items():
            implied["node"] |= bits[other]
            implied["all"] |= bits[other] * (kind == "all")
        reach[name] = implied
    return boxes
