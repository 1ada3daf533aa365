"""`--without`, `--task`, and `--force` for one unit."""

import pytest

HEAD = "name: test\nparams: {v: 1}\nroles:\n  app: {nodes: {local: 3}}\n"
NOTE = """inputs: {v: "{{ params.v }}"}, run: 'echo "%s $v $FORMUP_NODE" >> RECORD'"""


def task(name, keys=""):
    return f"{name}: {{{NOTE % name}, {keys}}}\n"


def test_work_stays_owed_on_a_node_that_the_run_goes_without(project):
    project.tasks(task("a") + task("b", "needs: a"), HEAD)
    project.apply("--without", "app2")
    assert sorted(project.take_record()) == ["a 1 app1", "a 1 app3", "b 1 app1", "b 1 app3"]
    assert project.plan() == {("a", "app2"): "create", ("b", "app2"): "create"}


@pytest.mark.parametrize("keys", ["once: true", "only: primary"])
def test_nothing_goes_without_what_only_the_primary_does(project, keys):
    project.tasks(task("a", keys) + task("b", "needs: a"), HEAD)
    assert "b waits for a on app1" in project.apply("--without", "app1", status=2).stderr
    assert project.record() == []


def test_nothing_goes_without_an_output(project):
    project.tasks(
        """
        a: {run: 'echo 1 > "$FORMUP_OUTPUTS/x"', outputs: x}
        b: {run: 'echo b >> RECORD', inputs: {x: "{{ tasks.a.nodes.app2.x }}"}}
        """,
        HEAD,
    )
    assert "app2" in project.apply("--without", "app2", status=2).stderr
    assert project.record() == []


def test_a_limit_offers_to_go_without_what_it_waits_for(project):
    project.tasks(task("a") + task("b", "needs: a"), HEAD)
    project.follow(project.apply("--limit", "app1", status=2), "to go on without that")
    assert project.record() == ["a 1 app1", "b 1 app1"]


def test_a_task_runs_with_what_it_waits_for_and_nothing_is_torn_down(project):
    old = "old: {run: 'true', teardown: echo undone >> RECORD}\n"
    project.tasks(old, HEAD)
    project.apply()
    project.tasks(task("a", "target: app1") + task("b", "target: app2, needs: a") + task("c"), HEAD)
    project.apply("--task", "b*")
    assert project.record() == ["a 1 app1", "b 1 app2"]
    assert "did you mean" in project.run("plan", "--task", "olt", "--task", "aa", status=2).stderr


def test_a_group_with_a_rollout_is_taken_whole(project):
    members = f"{{{task('drain').strip()}, {task('deploy').strip()}, {task('enable').strip()}}}"
    project.tasks(f"g: {{target: app1, rollout: {{window: 1}}, tasks: {members}}}", HEAD)
    project.apply("--task", "g.deploy")
    assert project.record() == ["drain 1 app1", "deploy 1 app1", "enable 1 app1"]


def test_a_task_does_not_set_up_a_node_whose_old_self_has_yet_to_be_removed(project):
    project.tasks(task("member", "teardown: {run: 'true', at: primary}"), HEAD)
    project.apply()
    project.run("forget", "app2")
    assert "for the old app2" in project.apply("--task", "member", status=2).stderr


@pytest.mark.parametrize("part", [("--task", "a"), ("--without", "app3"), ("--limit", "app*")])
def test_a_partial_run_is_not_what_a_rollback_goes_back_to(project, part):
    project.tasks(task("a"), HEAD)
    project.apply()
    project.apply("-P", "v=2", *part)
    project.take_record()
    project.run("rollback", "--yes", "--limit", "app1")
    assert project.record() == ["a 1 app1"]


def test_one_unit_is_forced_and_the_rest_of_the_run_is_as_ever(project):
    project.tasks(task("a"), HEAD)
    project.apply()
    project.take_record()
    project.tasks(task("a") + task("b", "target: app3"), HEAD)
    project.apply("--force", "a@app2")
    assert sorted(project.record()) == ["a 1 app2", "b 1 app3"]
    assert "there is no node 'app9'" in project.apply("--force", "a@app9", status=2).stderr


def test_a_glob_forces_no_task_that_runs_once(project):
    project.tasks(task("db1", "once: true") + task("db2", "target: app1") + task("web"), HEAD)
    project.apply()
    assert list(project.plan("--force", "db*")) == [("db2", "app1")]
    assert "no task 'db[1]'" in project.apply("--force", "db[1]", status=2).stderr


def test_a_limit_names_the_nodes_that_it_waits_for_once(project):
    members = f"{{{task('drain').strip()}, {task('deploy').strip()}}}"
    project.tasks(f"g: {{rollout: {{primary: first}}, tasks: {members}}}", HEAD)
    assert project.apply("--limit", "app2", status=2).stderr.count("waits for") == 1


def test_destroy_does_not_take_a_node_that_is_spared_under_its_new_name(project):
    tasks = "a: {run: 'true', teardown: echo undone >> RECORD}"
    project.tasks(tasks, "nodes: {one: {transport: local}, two: {transport: local}}\n")
    project.apply()
    project.edit("two: {", "second: {was: two, ")
    assert "has no second" in project.run("destroy", "-y", "--without", "second", status=2).stderr
    assert project.record() == []


def test_a_misspelt_node_to_go_without_is_refused(project):
    project.tasks(task("a"), HEAD)
    assert "did you mean" in project.apply("--without", "L@app1,appp2", status=2).stderr
