"""Moves, consent, kept values and adoption from Python."""

import pytest

import formup


@pytest.fixture
def cluster(project):
    """Call it with tasks, by name. Each records its runs and its teardowns."""

    def build(**tasks):
        cluster = formup.Cluster("shop", folder=project.path)
        cluster.param("version", default="1")
        cluster.role("app", nodes={"local": 1})
        cluster.output("version", "{{ params.version }}")
        for name, keys in tasks.items():
            run, undo = (f"echo {word} {name} >> {project.record_file}" for word in ("run", "undo"))
            cluster.task(name, run=run, teardown=undo, **keys)
        return cluster

    return build


def test_an_ending_needs_remove_or_a_yes_from_confirm(project, cluster):
    formup.Stack(cluster(a={}, b={})).apply()
    project.take_record()
    stack = formup.Stack(cluster())
    assert [ending.name for ending in stack.plan(remove="a").endings] == ["b"]
    with pytest.raises(formup.RefusedError, match="--remove b") as refused:
        stack.apply(remove="a", approve=lambda plan: True)
    assert refused.value.diagnostics[0].commands[0].words == ("--remove", "b")
    assert stack.apply(confirm=lambda ending: ending.name == "a").status == "declined"
    assert project.record() == []
    stack.apply(remove=["a"], confirm=lambda ending: ending.name == "b")
    assert project.record() == ["undo b", "undo a"]


def test_a_task_says_what_it_was_and_a_value_is_kept(project, cluster):
    formup.Stack(cluster(a={}), params={"version": "2"}).apply()
    renamed = cluster(b={"was": "a"})
    assert [unit.action for unit in formup.Stack(renamed).plan().units] == ["move", "update"]
    assert formup.Stack(renamed).apply().outputs == {"version": "2"}
    assert formup.Stack(renamed, reset="version").apply().outputs == {"version": "1"}
    assert project.record() == ["run a", "run b"]


def test_a_name_picks_an_entry_of_stacks(cluster):
    built = cluster(a={})
    built.stack("pr-*")
    formup.Stack(built, name="pr-1").apply()
    assert [each.name for each in formup.Stack(built).stacks()] == ["shop-pr-1"]


@pytest.mark.state_file
def test_a_program_adopts_what_runs(project, cluster):
    stack = formup.Stack(cluster(a={"once": True}, b={"check": "true"}))
    stack.apply()
    project.lose_state()
    with pytest.raises(formup.RefusedError, match="another state"):
        stack.apply()
    assert stack.adopt().unproven == ["a"]
    assert stack.adopt(assume="a").unproven == []
    assert (stack.apply().done, project.record()) == (0, ["run a", "run b"])
