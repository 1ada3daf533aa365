"""Tasks whose one unit runs for all of their nodes, as `ansible` does with `together`."""

import pytest

import formup
from formup._model.errors import InputError

ROLES = {"db": {"nodes": ["db1", "db2"]}, "lb": {"nodes": ["lb1"]}}


def cluster(world, roles=ROLES, **tasks):
    """Write these tasks. One with `together` is a playbook of its name, and any other a script."""
    for name, task in tasks.items():
        if task.pop("together", False):
            (world.folder / name).write_text("- {hosts: all, tasks: [ping: {}]}")
            task["ansible"] = {"playbook": name, "together": True}
        else:
            task["run"] = name
    world.write({"roles": roles, "tasks": tasks})


def times(world):
    return {f"{span.task} {span.node}": (span.start, span.end) for span in world.take()}


def test_it_stands_in_the_order_of_each_of_its_nodes_and_of_no_other(world):
    cluster(world, before={}, site={"role": "db", "together": True}, after={})
    world.duration = lambda task, node: 5 if (task, node) == ("before", "db2") else 1
    world.apply()
    assert times(world) == {
        "before db1": (0, 1),
        "before db2": (0, 5),
        "before lb1": (0, 1),
        "site db1+db2": (5, 6),
        "after db1": (6, 7),
        "after db2": (6, 7),
        "after lb1": (1, 2),
    }
    world.contacted.clear()
    world.apply()
    assert not world.contacted


def test_it_holds_its_nodes_against_work_that_others_bring_there(world):
    guest = {"role": "lb", "at": "db2"}
    cluster(world, site={"role": "db", "together": True}, guest=guest)
    world.apply()
    assert times(world) == {"site db1+db2": (0, 1), "guest db2": (1, 2)}


def test_two_of_them_on_other_nodes_run_side_by_side(world):
    cluster(world, a={"role": "db", "together": True}, b={"role": "lb", "together": True})
    world.apply()
    assert times(world) == {"a db1+db2": (0, 1), "b lb1": (0, 1)}


def test_a_watcher_runs_only_where_the_playbook_has_changed_something(world):
    site = {"together": True, "watch": "config"}
    cluster(world, config={"role": "lb"}, site=site, restart={"watch": "site"})
    world.apply()
    world.take()
    world.changes = lambda task, node: task != "site" or node == "db2"
    world.apply(forced=frozenset({"config"}))
    assert world.ran() == ["config lb1", "site db1+db2+lb1", "restart db2"]


def test_it_runs_again_when_its_nodes_are_others_and_not_for_a_strangers_sake(world):
    site = {"role": "db", "together": True}
    cluster(world, site=dict(site))
    world.apply()
    world.take()
    cluster(world, ROLES | {"lb": {"nodes": ["lb1", "lb2"]}}, site=dict(site))
    assert not world.plan().units
    cluster(world, ROLES | {"db": {"nodes": ["db1", "db2", "db3"]}}, site=dict(site))
    world.apply()
    assert world.ran() == ["site db1+db2+db3"]


def test_a_rebuilt_node_is_owed_the_playbook(world):
    cluster(world, site={"role": "db", "together": True})
    world.apply()
    world.take()
    world.tokens["db2"] = "new"
    world.apply(repair=True)
    assert world.ran() == ["site db1+db2"]
    assert not world.plan().units


def test_a_node_that_is_destroyed_by_itself_is_owed_the_playbook(world):
    cluster(world, site={"role": "db", "together": True}, data={"role": "db", "teardown": "wipe"})
    world.apply()
    world.apply(destroy=True, limit=frozenset({"db2"}))
    world.take()
    world.apply()
    assert world.ran() == ["site db1+db2", "data db2"]


def test_it_cannot_be_forced_on_one_node(world):
    cluster(world, site={"role": "db", "together": True})
    with pytest.raises(InputError, match="--force: site runs for db1, db2 together"):
        formup.Stack(world.folder / "formup.yaml").plan(force=["site@db1"])


def test_when_and_only_choose_its_nodes(world):
    some = {"together": True, "when": "{{ node.name != 'db2' }}"}
    others = {"together": True, "role": "db", "only": "others"}
    cluster(world, some=some, others=others, none={"together": True, "when": "{{ false }}"})
    world.apply()
    assert sorted(world.ran()) == ["others db2", "some db1+lb1"]


def test_a_run_without_a_node_leaves_it_owed_and_a_limit_cannot_cut_it_short(world):
    cluster(world, site={"role": "db", "together": True}, after={"needs": "site"})
    with pytest.raises(InputError, match="--limit: site runs for db1, db2 together"):
        world.apply(limit=frozenset({"db1", "lb1"}))
    with pytest.raises(InputError, match="--limit: after waits for site on db1, db2"):
        world.apply(limit=frozenset({"lb1"}))
    world.dead = {"db2"}
    for ran in (["site db1", "after db1", "after lb1"], []):
        world.apply(without=frozenset({"db2"}))
        assert world.ran() == ran
    world.dead = set()
    world.apply()
    assert world.ran() == ["site db1+db2", "after db2"]


def test_once_is_for_all_of_its_nodes_and_never_again(world):
    site = {"role": "db", "together": True, "once": True}
    cluster(world, site=dict(site))
    with pytest.raises(InputError, match="together, and only once"):
        world.apply(without=frozenset({"db2"}))
    world.apply()
    cluster(world, ROLES | {"db": {"nodes": ["db2", "db3"]}}, site=dict(site))
    world.apply()
    assert world.ran() == ["site db1+db2"]


def test_what_has_run_once_on_a_node_does_not_run_again_together(world):
    cluster(world, site={"role": "db", "once": True})
    world.apply()
    cluster(world, site={"role": "db", "once": True, "together": True})
    with pytest.raises(InputError, match="'site' has run once on db1"):
        world.apply()
    assert world.ran() == ["site db1"]


def test_a_killed_controller_collects_it_and_does_not_start_it_again(world):
    cluster(world, site={"role": "db", "together": True}, after={"role": "db"})
    assert world.apply(kill_after=0.5) is None
    with pytest.raises(InputError, match="--limit: site runs for db1, db2 together"):
        world.apply(limit=frozenset({"db1"}))
    world.apply()
    assert world.ran() == ["site db1+db2", "after db1", "after db2"]


def test_the_wrong_nodes_need_consent(world):
    site = {"role": "db", "together": True}
    cluster(world, site=dict(site))
    world.apply()
    cluster(world, ROLES | {"db": {"nodes": ["staging1", "staging2"]}}, site=dict(site))
    [ending] = world.plan().endings
    assert ending.message == "role db would lose db1, db2, 2 of its 2 nodes"


def test_a_renamed_task_does_not_run_again(world):
    cluster(world, site={"role": "db", "together": True})
    world.apply()
    task = {"role": "db", "ansible": {"playbook": "site", "together": True}}
    world.write({"roles": ROLES, "tasks": {"deploy": task}})
    assert not world.plan().units


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"check": "true"}, "so it has no 'check'"),
        ({"teardown": "rm -r /srv"}, "so it has no 'teardown'"),
        ({"unless": "true"}, "so it has no 'unless'"),
        ({"rollout": {"window": 1}}, "cannot be in a rollout"),
        ({"at": "localhost"}, "so it has no 'at'"),
        ({"env": {"A": "{{ node.name }}"}}, "this differs between the nodes"),
    ],
)
def test_what_needs_a_unit_on_each_node_is_refused(world, keys, message):
    cluster(world, site={"together": True, **keys})
    with pytest.raises(InputError, match=message):
        formup.Stack(world.folder / "formup.yaml").check()


def test_a_watcher_is_planned_only_on_the_nodes_that_the_playbook_is_for(world):
    cluster(world, site={"role": "db", "together": True}, reload={"watch": "site"})
    world.apply()
    plan = world.plan(forced=frozenset({"site"}))
    assert sorted(node for task, node in plan.units if task == "reload") == ["db1", "db2"]
    assert "lb1" not in plan.hosts
