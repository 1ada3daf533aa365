"""What a group promises beyond its members: `around`, and a teardown that is never lost."""

from formup._engine.removal.endings import Consent

AROUND = {"around": True}


def write(world, deploy="deploy", nodes="n[1:2]", others=None, **group):
    members = {
        "drain": {"run": "drain", **AROUND},
        "deploy": {"run": deploy},
        "enable": {"run": "enable", **AROUND},
    }
    tasks = {"g": {"tasks": members, "teardown": "undo", **group}} if deploy else {}
    world.write({"nodes": {nodes: {}}, "tasks": tasks | (others or {})})


def test_an_edit_of_one_member_runs_those_around_it(world):
    write(world, rollout={"window": 1})
    world.apply()
    world.take()
    write(world, "better", rollout={"window": 1})
    planned = {task for task, _ in world.plan().units}
    assert planned >= {"g.drain", "g.deploy", "g.enable"}
    world.apply()
    ran = [span.task for span in world.take() if span.task]
    assert ran == ["drain", "better", "enable"] * 2
    assert not world.plan().units


def test_a_node_is_enabled_again_though_the_change_has_been_reverted(world):
    write(world, nodes="n1")
    world.apply()
    write(world, "broken", nodes="n1")
    world.fails = lambda task, node: task == "broken"
    world.apply()
    world.take()
    write(world, nodes="n1")
    world.apply()
    assert [span.task for span in world.take() if span.task] == ["drain", "deploy", "enable"]


def test_a_group_that_never_finished_is_torn_down(world):
    write(world, nodes="n1")
    world.fails = lambda task, node: task == "deploy"
    world.apply()
    world.take()
    world.apply(destroy=True)
    assert world.ran() == ["undo n1"]


def test_the_members_run_anew_after_a_teardown_that_has_failed(world):
    write(world, nodes="n1")
    world.apply()
    world.fails = lambda task, node: task == "undo"
    world.apply(destroy=True)
    world.take()
    world.apply()
    assert [span.task for span in world.take() if span.task] == ["drain", "deploy", "enable"]


def test_a_group_with_a_window_leaves_nodes_that_have_other_tasks(world):
    others = {"app": {"run": "app"}}
    write(world, others=others, rollout={"window": 1})
    world.apply()
    world.take()
    write(world, None, others=others)
    assert world.apply(consent=Consent(["g"])).status == "done"
    assert world.batches() == [["n2"], ["n1"]]


def test_a_task_that_has_left_keeps_its_place_in_the_order_of_teardowns(world):
    later = {"later": {"run": "later", "teardown": "undo later"}}
    write(world, others=later)
    world.apply()
    world.take()
    write(world, None, "n1", later)
    world.apply(consent=Consent(["g"]))
    assert [span.task for span in world.take() if span.node == "n2"] == ["undo later", "undo"]


def test_a_node_is_enabled_again_though_its_group_has_come_to_be_skipped(world):
    write(world, rollout={"window": 1}, when="true")
    world.fails = lambda task, node: task == "deploy"
    world.apply()
    world.take()
    write(world, rollout={"window": 1}, when="false")
    assert (world.apply().status, world.ran()) == ("done", ["enable n1"])
    assert not world.plan().units


def test_a_task_that_comes_back_runs_again_if_its_successor_has_begun(world):
    def apply(name):
        world.write({"nodes": {"n1": {}}, "tasks": {name: {"run": name}}})
        world.apply()

    world.fails = lambda task, node: task == "new"
    for name in ("old", "new", "old"):
        apply(name)
    assert world.ran() == ["old n1", "new n1", "old n1"]
