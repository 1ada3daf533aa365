"""`unless`: a script that tells whether a task's work is done."""

import pytest

ONE = "name: test\nroles:\n  app: {nodes: {local: 1}}\n"
INIT = """
init:
  inputs: {folder: data}
  outputs: [id]
  run: echo init >> RECORD; mkdir data; echo first > $FORMUP_OUTPUTS/id
  unless: test -d "$folder"
  check: echo check >> RECORD
restart: {watch: init, inputs: {id: "{{ tasks.init.here.id }}"}, run: echo restart $id >> RECORD}
"""


def test_a_skipped_script_changes_nothing_keeps_its_outputs_and_is_repaired(project):
    project.tasks(INIT, ONE)
    assert project.changed() == {"init": True, "restart": True}
    project.take_record()
    project.edit("echo first", "echo second")
    assert project.plan() == {("init", "app1"): "update", ("restart", "app1"): "maybe"}
    assert project.changed() == {"init": False}
    assert project.changed("--force", "init") == {"init": False}
    assert project.take_record() == ["check", "check"]
    project.edit("test -d", "test -e")
    assert (project.changed(), project.drift()) == ({}, {})
    (project.work("app1") / "data").rmdir()
    assert project.drift() == {"init": "its 'unless' says that it has to run"}
    project.take_record()
    project.apply("--repair")
    assert project.record() == ["init", "check", "restart second"]


@pytest.mark.parametrize("unless", ["exit 2", "no-such-program", "yes | head -1", "kill -9 $$"])
def test_no_answer_fails_the_unit(project, unless):
    project.tasks(f"init: {{run: echo init >> RECORD, unless: '{unless}'}}", ONE)
    failed = project.apply(status=1)
    assert "'unless' must exit with 0" in failed.stdout + failed.stderr
    assert project.record() == []


def test_an_output_that_was_never_reported_comes_from_unless(project):
    project.tasks("id: {run: 'false', unless: 'true', outputs: [id]}", ONE)
    failed = project.apply(status=1)
    assert "have 'unless' write it" in failed.stdout + failed.stderr
    project.edit("'true'", "echo 7 > $FORMUP_OUTPUTS/id")
    assert project.changed() == {"id": False}


@pytest.mark.parametrize("retries", [0, 1])
def test_a_script_whose_check_has_failed_is_not_repeated_and_its_outputs_count(project, retries):
    check = "{run: 'test -e asked || ! touch asked', timeout: 1s, interval: 2s}"
    tasks = INIT.replace("echo check >> RECORD", f"{check}\n  retries: {retries}")
    project.tasks(tasks, ONE)
    project.apply(status=1 - retries)
    project.apply()
    assert project.record() == ["init", "restart first"]


@pytest.mark.state_file
def test_adopt_takes_a_once_task_as_done_where_unless_passes(project):
    project.tasks("""
        found:
          once: true
          outputs: [token]
          run: echo found >> RECORD; echo t0 | tee token > $FORMUP_OUTPUTS/token
          unless: cp token $FORMUP_OUTPUTS/token
        join:
          inputs: {token: "{{ tasks.found.primary.token }}"}
          run: echo join $FORMUP_NODE $token >> RECORD; touch joined
          unless: test -e joined
    """)
    project.apply()
    project.take_record()
    project.lose_state()
    (project.work("app2") / "joined").unlink()
    project.run("adopt", "--yes")
    assert project.plan() == {("join", "app2"): "create"}
    (project.work("app1") / "token").unlink()
    project.apply("--repair")
    assert project.record() == ["join app2 t0"]


def test_a_quorum_goes_by_the_check_alone(project):
    tasks = "up: {run: touch v1, unless: test -e v1, check: 'true', rollout: {window: quorum}}"
    project.tasks(tasks, ONE.replace("local: 1", "local: 3"))
    project.apply()
    (project.work("app1") / "v1").unlink()
    (project.work("app2") / "v1").unlink()
    project.edit("v1", "v2")
    assert "healthy" not in project.apply().stderr
    assert project.drift() == {}


def test_a_group_has_no_unless(project):
    project.tasks("all: {unless: 'true', tasks: {one: {run: 'true'}}}")
    assert "give each member its own" in project.run("check", status=2).stderr
