"""What runs once, or only on the primary, when the leader moves or something fails."""

import contextlib

import pytest

from formup._engine.removal.endings import Consent
from formup._model.errors import FormupError

PROBED = {"r": {"nodes": ["n[1:3]"], "primary": {"probe": "leads"}}}


def test_the_primary_writes_a_value_again_after_a_failback(world):
    def apply(value, leader):
        task = {"role": "r", "only": "primary", "run": "set", "inputs": {"value": value}}
        world.write({"roles": PROBED, "tasks": {"set": task}})
        world.answer = lambda script, node: node == leader
        world.apply()
        return [(span.node, span.env["value"]) for span in world.take()]

    assert apply("a", "n1") == [("n1", "a")]
    assert apply("b", "n2") == [("n2", "b")]
    assert apply("a", "n1") == [("n1", "a")]


@pytest.mark.parametrize("before", [None, "n1"])
def test_an_output_names_the_leader_that_the_run_has_left(world, before):
    outputs = {"leader": "{{ roles.r.primary }}"}
    world.write({"roles": PROBED, "tasks": {"t": {"role": "r", "run": "t"}}, "outputs": outputs})
    world.answer = lambda script, node: node == ("n3" if world.spans else before)
    world.apply()
    assert world.outputs()["leader"]["name"] == "n3"


def test_a_failed_force_does_not_make_a_once_task_due(world):
    world.write({"nodes": {"n1": {}}, "tasks": {"found": {"run": "found", "once": True}}})
    world.apply()
    world.fails = lambda task, node: True
    world.apply(forced=frozenset({"found"}))
    world.take()
    assert (world.apply().status, world.take()) == ("failed", [])


def test_undoing_what_ran_once_needs_consent_also_after_its_node_has_left(world):
    found = {"found": {"run": "found", "once": True, "teardown": "drop"}}
    for nodes in ("n[1:3]", "n[2:4]"):
        world.write({"nodes": {nodes: {}}, "tasks": found | {"app": {"run": "app"}}})
        world.apply()
    world.write({"nodes": {"n[2:4]": {}}, "tasks": {"app": {"run": "app"}}})
    assert [ending.tasks for ending in world.plan().endings] == [["found"]]
    assert not world.plan(consent=Consent(["found"])).endings


@pytest.mark.parametrize("middle", [{"when": "false"}, {"only": "others"}, {"role": "none"}])
def test_a_task_without_units_hands_on_what_it_needs(world, middle):
    tasks = {
        "first": {"role": "a", "run": "first", "teardown": "undo first"},
        "middle": {"role": "b", "run": "middle", "needs": "first", **middle},
        "last": {"role": "c", "run": "last", "needs": "middle", "teardown": "undo last"},
    }
    roles = {role: {"nodes": [f"{role}1"]} for role in "abc"} | {"none": {"nodes": []}}
    world.write({"roles": roles, "tasks": tasks})
    world.apply()
    assert world.batches() == [["a1"], ["c1"]]
    world.apply(destroy=True)
    assert world.batches() == [["c1"], ["a1"]]


def test_no_output_is_stored_while_the_leader_may_be_out_of_reach(world):
    tasks = {"t": {"run": "t"}, "last": {"target": "n1", "run": "last", "needs": "t"}}
    world.write({"roles": PROBED, "tasks": tasks, "outputs": {"leader": "{{ roles.r.primary }}"}})
    world.answer = lambda script, node: False
    world.duration = lambda task, node: world.dead.update(["n3"] * (task == "last")) or 1
    with pytest.raises(FormupError, match="finds no leader, and cannot ask n3"):
        world.apply()


def test_a_destroy_that_fails_halfway_leaves_the_cluster_founded(world):
    tasks = {"data": {"run": "data", "teardown": "wipe"}, "found": {"run": "found", "once": True}}
    world.write({"nodes": {"n1": {}}, "tasks": tasks})
    world.apply()
    world.fails = lambda task, node: task == "wipe"
    world.apply(destroy=True)
    world.take()
    world.apply()
    assert world.ran() == ["data n1"]


@pytest.mark.parametrize("doubt", ["hangs", "is dead", "is left out"])
def test_a_repair_does_not_take_a_follower_for_the_leader(world, doubt):
    def write(value):
        task = {"role": "r", "only": "primary", "run": "set", "inputs": {"value": value}}
        world.write({"roles": PROBED, "tasks": {"set": task}})

    write(1)
    world.answer = lambda script, node: node == "n1"
    world.apply()
    world.take()
    write(2)
    world.answer = lambda script, node: 137 if (node, doubt) == ("n2", "hangs") else False
    world.dead = {"n2"} if doubt == "is dead" else set()
    with contextlib.suppress(FormupError):
        without = frozenset({"n2"} if doubt == "is left out" else ())
        assert world.apply(repair=True, without=without).status == "failed"
    assert world.take() == []
