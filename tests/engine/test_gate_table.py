"""Whom a gate lets in, as a table: a rollout's terms, what happens, and who may go after each step.

A step is `ask`, `pass`, `idle` (passes with no change) or `fail`, and then some nodes.
"""

import pytest

from formup._engine.rollout.gate import Gate
from formup._model.rollout import Rollout

TABLE = {
    "without a window all go at once": ({}, ["ask a b c -> a b c"]),
    "a slot that is given back goes to the next in line": (
        {"window": 2},
        ["ask c a b d -> c a", "pass a -> b", "pass b c -> d"],
    ),
    "each pool has its own window": (
        {"window": 1, "pools": {"a": "east", "b": "east", "c": "west", "d": "west"}},
        ["ask a b c d -> a c", "pass c -> d", "pass a -> b"],
    ),
    "a canary goes alone": ({"canary": 1}, ["ask a b c -> a", "pass a -> b c"]),
    "a node that changes nothing is no canary": (
        {"canary": 1},
        ["ask a b c -> a", "idle a -> b", "pass b -> c"],
    ),
    "the first failure closes the gate": ({"window": 1}, ["ask a b -> a", "fail a -> closed"]),
    "failures are borne up to their limit": (
        {"window": 1, "max_failures": 1},
        ["ask a b c -> a", "fail a -> b", "fail b -> closed"],
    ),
    "a canary's failure is never borne": (
        {"canary": 1, "max_failures": 2},
        ["ask a b c -> a", "fail a -> closed"],
    ),
    "a primary that goes first is waited for, and goes alone": (
        {"order": "first", "primary": "c"},
        ["ask a b ->", "ask c -> c", "pass c -> a b"],
    ),
    "a primary that goes last waits for those that have yet to ask": (
        {"order": "last", "primary": "a"},
        ["ask a b -> b", "pass b ->", "ask c -> c", "pass c -> a"],
    ),
    "nobody follows a first primary that has failed": (
        {"order": "first", "primary": "a", "max_failures": 1},
        ["ask a b -> a", "fail a ->"],
    ),
    "a half-done node goes before all others": (
        {"window": 2, "half_done": "c"},
        ["ask a b ->", "ask c -> c a", "pass c -> b"],
    ),
    "a half-done node that is left out keeps its slot": (
        {"window": 2, "half_done": "c", "absent": "c"},
        ["ask a b -> a", "pass a -> b"],
    ),
    "a quorum of three spares one": (
        {"health": {}},
        ["ask a b c -> a", "pass a -> b", "pass b -> c"],
    ),
    "a quorum of five spares two": ({"health": {}}, ["ask a b c d e -> a b", "pass b -> c"]),
    "a quorum of two spares none": ({"health": {}}, ["ask a b ->"]),
    "a member that is down goes first, and alone": (
        {"health": {"e": "down"}},
        ["ask a b c d e -> e", "pass e -> a b"],
    ),
    "members that are down go one at a time": (
        {"health": {"a": "down", "b": "down", "c": "down"}},
        ["ask a b c -> a", "pass a -> b", "pass b -> c"],
    ),
    "members that have never passed go together": (
        {"health": {"a": "cold", "b": "cold", "c": "cold"}},
        ["ask a b c -> a b c"],
    ),
    "a member that cannot be asked is neither taken nor counted on": (
        {"health": {"c": "unknown"}},
        ["ask a b c ->"],
    ),
    "members whose check the run has broken do not go together": (
        {"health": {"a": "broken", "b": "broken", "c": "broken"}},
        ["ask a b c ->"],
    ),
}


def gate_of(nodes, *, window=None, pools=None, half_done="", absent="", health=None, **terms):
    pools = pools or dict.fromkeys(nodes, "")
    windows = dict.fromkeys(pools.values(), window) if window else {}
    quorum = None if health is None else "t"
    rollout = Rollout("t", dict.fromkeys(nodes, ("t",)), pools, windows, quorum, **terms)
    return Gate(rollout, half_done.split(), through=(), absent=absent.split())


@pytest.mark.parametrize(("terms", "steps"), TABLE.values(), ids=TABLE)
def test_a_gate_lets_in(terms, steps):
    named = {word for step in steps for word in step.split() if len(word) == 1}
    nodes = sorted(named.union(terms.get("half_done", "").split()))
    gate, health = gate_of(nodes, **terms), dict.fromkeys(nodes, "healthy")
    health |= terms.get("health", {})
    seen = []
    for step in steps:
        happening = step.partition(" ->")[0]
        verb, *names = happening.split()
        for node in names:
            if verb == "ask":
                gate.ask(node)
            elif verb == "fail":
                gate.fail(node)
            else:
                gate.leave(node, changed=verb == "pass")
                health[node] = "healthy"
        # A member that holds a slot is in the middle of its work, and is not asked.
        answers = {node: each for node, each in health.items() if node not in gate.holders}
        admitted = gate.admit(gate.take_touched(), answers, {})
        seen.append(" ".join([happening, "->", *admitted, *["closed"] * gate.closed]))
    assert seen == steps
