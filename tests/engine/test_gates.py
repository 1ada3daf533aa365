"""Gates fail closed: "could not ask" is neither a yes nor a no, and no gate stays shut for good."""

import pytest

from formup._model.errors import InputError
from formup._model.events import NodeFailed, Stopped

QUORUM = {"run": "t", "check": "ok", "rollout": {"window": "quorum"}}


def write(world, tasks, version=1, nodes="n[1:3]", **more):
    tasks = {name: {"inputs": {"v": version}, **task} for name, task in tasks.items()}
    world.write({"roles": {"r": {"nodes": [nodes]}}, "tasks": tasks, **more})


def stand_up(world, tasks, **options):
    write(world, tasks, **options)
    assert world.apply().status == "done"
    world.take()
    write(world, tasks, 2, **options)


def has_run(world, script, node):
    return any((span.task, span.node) == (script, node) for span in world.spans)


@pytest.mark.parametrize("repair", [False, True])
def test_a_run_that_breaks_the_check_stops_and_says_so(world, repair):
    stand_up(world, {"password": {"run": "password"}, "t": QUORUM | {"needs": "password"}})
    world.answer = lambda script, node: not has_run(world, "password", node)
    assert world.apply(repair=repair).status == "failed"
    assert {span.task for span in world.take()} == {"password"}
    assert "where it has passed earlier in this run" in world.told(Stopped)[0].message
    world.answer = lambda script, node: has_run(world, "t", node)
    assert world.apply().status == "done"
    assert world.batches() == [["n1"], ["n2"], ["n3"]]


def test_a_new_cluster_starts_together(world):
    write(world, {"t": QUORUM})
    world.answer = lambda script, node: False
    world.apply()
    assert world.batches() == [["n1", "n2", "n3"]]


def test_a_stopped_cluster_starts_together_only_under_repair(world):
    stand_up(world, {"t": QUORUM})
    world.answer = lambda script, node: False
    world.fails = lambda task, node: True
    world.apply()
    assert world.batches() == [["n1"]]
    world.fails = lambda task, node: False
    assert world.apply(repair=True).status == "done"
    assert world.batches() == [["n1", "n2", "n3"]]


@pytest.mark.parametrize("silence", ["dead", "killed check"])
def test_a_member_that_cannot_be_asked_is_not_taken_and_is_not_healthy(world, silence):
    stand_up(world, {"t": QUORUM})
    if silence == "dead":
        world.dead = {"n3"}
    else:
        world.answer = lambda script, node: 141 if node == "n3" else True
    assert (world.apply(keep_going=True).status, world.take()) == ("failed", [])


def test_a_member_that_the_run_goes_without_is_not_dialled_and_is_not_healthy(world):
    stand_up(world, {"t": QUORUM}, nodes="n[1:5]")
    world.contacted.clear()
    assert world.apply(without=frozenset({"n5"})).status == "done"
    assert (world.batches(), "n5" in world.contacted) == ([["n1"], ["n2"], ["n3"], ["n4"]], False)
    assert list(world.plan().units) == [("t", "n5")]


def test_the_quorum_holds_for_a_leaver_while_the_task_is_skipped(world):
    task = QUORUM | {"teardown": "undo"}
    stand_up(world, {"t": task}, nodes="n[1:4]")
    write(world, {"t": task | {"when": "false"}})
    world.answer = lambda script, node: node not in ("n1", "n2")
    assert (world.apply().status, world.take()) == ("failed", [])


def test_a_task_that_is_skipped_keeps_its_window_for_the_teardown(world):
    task = {"run": "t", "teardown": "undo", "rollout": {"window": 1}}
    stand_up(world, {"t": task})
    write(world, {"t": task | {"when": "false"}})
    world.apply()
    world.apply(destroy=True)
    assert world.batches() == [["n3"], ["n2"], ["n1"]]


@pytest.mark.parametrize(("rollout", "tried"), [({}, "n1"), ({"canary": 2}, "n2")])
def test_a_change_that_locks_everybody_out_goes_no_further(world, rollout, tried):
    stand_up(world, {"t": {"run": "t", "rollout": {"window": 1, **rollout}}})
    world.lets_in = lambda node: node != tried
    assert world.apply().status == "failed"
    assert world.take()[-1].node == tried
    assert "a new login fails" in world.told(NodeFailed)[0].message


@pytest.mark.parametrize(("dead", "ran"), [({"n2"}, ["t n1", "t n3"]), ({"n2", "n3"}, [])])
def test_a_node_that_cannot_be_reached_counts_towards_max_failures(world, dead, ran):
    stand_up(world, {"t": {"run": "t", "rollout": {"window": 1, "max_failures": 1}}})
    world.dead = dead
    assert (world.apply().status, world.ran()) == ("failed", ran)


class TestHalfDoneNodes:
    def fail_on_the_second(self, world, window):
        members = {
            "seed": {"run": "seed", "outputs": "x"},
            "join": {"run": "join", "inputs": {"x": "{{ tasks.seed.primary.x }}"}},
        }
        tasks = {"t": {"tasks": members, "check": "ok"}}
        tasks["t"]["rollout"] = {"window": window, "primary": "first"}
        stand_up(world, tasks)
        world.fails = lambda task, node: (task, node) == ("join", "n2")
        assert world.apply().status == "failed"
        world.take()
        world.fails = lambda task, node: False
        write(world, tasks, 3)

    def test_one_lends_its_place_to_the_primary_that_it_waits_for(self, world):
        self.fail_on_the_second(world, 1)
        assert world.apply().status == "done"
        assert list(dict.fromkeys(span.node for span in world.take())) == ["n1", "n2", "n3"]

    def test_it_never_lends_the_quorum(self, world):
        self.fail_on_the_second(world, "quorum")
        world.answer = lambda script, node: node != "n2"
        assert (world.apply().status, world.take()) == ("failed", [])
        assert "n2 can only be brought up after n1" in world.told(Stopped)[0].message

    def test_a_leaver_whose_teardown_has_failed_does_not_block_the_others(self, world):
        agent = {"run": "agent", "teardown": "undo", "rollout": {"window": 1}}
        stand_up(world, {"agent": agent, "app": {"run": "app"}})
        write(world, {"agent": agent, "app": {"run": "app"}}, nodes="n[1:2]")
        world.fails = lambda task, node: True
        world.apply()
        world.take()
        world.fails = lambda task, node: False
        write(world, {"app": {"run": "app"}}, nodes="n[1:2]")
        assert world.apply().status == "done"
        assert sorted(world.ran()) == ["undo n1", "undo n2", "undo n3"]


def test_members_of_a_rollout_must_select_the_same_nodes(world):
    members = {"drain": {"run": "drain", "target": "n1"}, "deploy": {"run": "deploy"}}
    write(world, {"t": {"tasks": members, "rollout": {"window": 1}}})
    with pytest.raises(InputError, match=r"t.deploy is for n\[1:3\] and t.drain for n1"):
        world.plan()


@pytest.mark.parametrize("skipping", [{"only": "others"}, {"when": "node.name != 'n1'"}])
def test_a_member_that_is_skipped_is_asked_like_any_other(world, skipping):
    stand_up(world, {"t": QUORUM | skipping})
    world.answer = lambda script, node: node != "n1"
    assert (world.apply().status, world.take()) == ("failed", [])
    world.answer = lambda script, node: True
    assert (world.apply().status, world.batches()) == ("done", [["n2"], ["n3"]])


def test_a_canary_that_is_locked_out_stops_the_next_run_too(world):
    stand_up(world, {"t": {"run": "t", "rollout": {"window": 1, "max_failures": 1}}})
    world.lets_in = lambda node: False
    world.apply()
    world.dead = {"n1"}
    assert (world.apply().status, world.ran()) == ("failed", ["t n1"])


def test_only_the_pool_in_which_something_has_happened_is_asked_again(world):
    rollout = {"window": "quorum", "per": "(node.name[1:] | int - 1) // 3"}
    stand_up(world, {"t": QUORUM | {"rollout": rollout}}, nodes="n[1:60]")
    asked = []
    world.answer = lambda script, node: asked.append(node) or True
    world.duration = lambda task, node: 1 + int(node[1:]) / 100
    assert world.apply().status == "done"
    assert max(map(asked.count, asked)) <= 5


def test_a_half_done_node_that_serves_waits_for_one_that_is_down(world):
    task = {"t": {"run": "t", "rollout": {"window": 1}}}
    stand_up(world, task)
    world.lets_in = lambda node: False
    world.apply()
    world.lets_in, world.fails = lambda node: True, lambda task, node: True
    world.apply(without=frozenset({"n1"}))
    world.take()
    world.fails = lambda task, node: False
    write(world, task, 3)
    world.apply()
    assert world.batches() == [["n2"], ["n1"], ["n3"]]
