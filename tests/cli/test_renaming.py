"""Tasks, groups, services, roles and local nodes under new names."""

import pytest

from tests.support.project import LOCAL, until

DATABASE = """
params: {version: "1"}
tasks:
  found:
    once: true
    outputs: [id]
    run: echo found >> RECORD; echo 7 > $FORMUP_OUTPUTS/id
  data:
    inputs: {id: "{{ tasks.found.primary.id }}"}
    run: echo data >> RECORD; echo $id > precious
    teardown: echo erase $FORMUP_NODE >> RECORD; rm precious
  config: {files: {conf: {content: "{{ params.version }}"}}}
  serve: {watch: config, run: echo serve $FORMUP_NODE $(cat conf) >> RECORD}
"""
NODES = ("app1", "app2")


@pytest.fixture
def database(project):
    project.write(LOCAL + DATABASE)
    project.apply()
    project.take_record()
    return project


def moves(project, *args):
    """Return the reason for each task that moves. Nothing else may be planned."""
    units = project.json("plan", *args)["units"]
    assert {unit["action"] for unit in units} == {"move"}, units
    return {unit["task"]: unit["reason"] for unit in units}


def assert_that_nothing_runs(project):
    project.apply()
    assert (project.take_record(), project.plan()) == ([], {})


def test_a_task_that_is_only_renamed_moves_and_keeps_its_teardown(database):
    database.edit("  data:", "  storage:")
    assert "> storage  app1, app2  was data" in database.run("plan").stdout
    assert ("data", "app1") in database.status()
    assert_that_nothing_runs(database)
    assert database.status()["storage", "app1"]["status"] == "done"
    database.run("destroy", "--yes")
    assert sorted(database.record()) == ["erase app1", "erase app2"]


def test_a_task_that_is_renamed_and_edited_is_refused_until_it_says_what_it_was(database):
    database.edit("  data:", "  storage:")
    database.edit("echo data", "echo $FORMUP_ACTION")
    refused = database.apply(status=2).stderr
    assert "If storage is data renamed, give it 'was: data'." in refused
    assert "| echo erase $FORMUP_NODE" in refused
    database.edit("  storage:", "  storage:\n    was: data")
    database.apply()
    assert database.take_record() == ["update", "update"]
    assert database.plan() == {}


def test_a_once_task_under_another_name_needs_was(database):
    database.edit("  found:", "  start:")
    database.edit("tasks.found", "tasks.start")
    assert "found has run once and leaves, while start would run" in database.apply(status=2).stderr
    database.edit("  start:", "  start:\n    was: [init, found]")
    assert moves(database) == {"start": "was found"}
    assert_that_nothing_runs(database)


def test_two_tasks_with_the_same_work_are_not_guessed_at(project):
    work = "{run: 'true', teardown: echo gone >> RECORD}"
    project.tasks(f"a: {work}\nb: {work}")
    project.apply()
    project.tasks(f"c: {work}\nd: {work}")
    project.apply(status=2)
    assert project.record() == []


def test_tasks_move_into_a_service_and_the_service_is_renamed(database):
    database.apply("-P", "version=2")
    database.take_record()
    database.write(DATABASE, "services/db.yaml")
    database.write(LOCAL.replace("}}", "}, services: [db]}"))
    assert moves(database) == {f"db.{t}": f"was {t}" for t in ("found", "data", "config", "serve")}
    assert_that_nothing_runs(database)

    database.write(DATABASE.replace("echo data", "echo $FORMUP_ACTION"), "services/sql.yaml")
    (database.path / "services/db.yaml").unlink()
    database.edit("[db]", "[{use: sql, was: db}]")
    database.apply()
    assert database.record() == ["update", "update"]


def test_the_members_and_the_teardown_of_a_group_follow_its_was(project):
    group = """
    upgrade:
      teardown: echo gone >> RECORD
      tasks: {first: {run: echo $FORMUP_ACTION >> RECORD}, second: {run: "true"}}
    """
    project.tasks(group)
    project.apply()
    project.take_record()
    project.edit("  upgrade:", "  release:\n    was: upgrade")
    project.edit("echo $FORMUP_ACTION", "echo an $FORMUP_ACTION")
    project.apply()
    assert project.record() == ["an update", "an update"]
    assert {task for task, _ in project.status()} == {"release", "release.first", "release.second"}


def test_a_restart_that_is_owed_is_still_owed_after_both_tasks_have_moved(database):
    database.edit("  serve:", "  stop: {run: 'false'}\n  serve:")
    database.apply("-P", "version=2", "--keep-going", status=1)
    database.edit("  stop: {run: 'false'}\n  serve:", "  restart:")
    database.edit("config", "settings")
    database.apply()
    assert sorted(database.record()) == ["serve app1 2", "serve app2 2"]


def test_local_nodes_follow_their_role_and_keep_their_files_and_addresses(database):
    addresses = [node["address"] for node in database.json("nodes")]
    database.edit("app: {", "db: {")
    refused = database.apply(status=2).stderr
    assert "--remove-node app1" in refused
    assert "If role db is app renamed, give it 'was: app'." in refused
    database.edit("db: {", "db: {was: app, ")
    assert set(moves(database).values()) == {f"its node was {node}" for node in NODES}
    assert_that_nothing_runs(database)
    assert [node["address"] for node in database.json("nodes")] == addresses
    assert database.json("run", "db2", "--", "cat precious")[0]["output"] == "7\n"
    assert (database.work("app2") / "precious").exists()


def test_a_renamed_role_keeps_its_primary(project):
    head = "name: test\nroles: {db: {nodes: [b], transport: local}}"
    project.tasks("lead: {role: db, only: primary, run: echo $FORMUP_NODE >> RECORD}", head)
    project.apply()
    project.edit("[b]", "[a, b]")
    project.apply()
    project.edit("db", "sql")
    project.apply()
    assert project.record() == ["b"]


def test_a_new_node_may_take_a_name_that_another_has_had(project):
    project.tasks("a: {run: echo $FORMUP_NODE >> mine}", "nodes: {old: {transport: local}}")
    project.apply()
    project.edit("old: {", "new: {was: old, ")
    project.apply()
    project.edit("new: {was: old, ", "old: {transport: local}, new: {")
    project.apply("--force", "a")
    files = {each["node"]: each["output"] for each in project.json("run", "*", "--", "cat mine")}
    assert files == {"new": "old\nnew\n", "old": "old\n"}


def test_was_must_not_name_what_is_still_there(database):
    database.edit("  serve: {", "  serve: {was: data, ")
    database.edit("tasks:\n", "nodes: {app2: {was: app1}}\ntasks:\n")
    found = database.json("check", status=2)["diagnostics"]
    assert [(each["line"], each["message"]) for each in found] == [
        (6, "'was' names the node 'app1', which is still there"),
        (17, "'was' names the task 'data', which is still there"),
    ]


@pytest.mark.parametrize("way_back", ["rollback", "the old file"])
def test_going_back_reverses_moves(database, way_back):
    database.edit("  data:", "  storage:\n    was: data")
    database.edit("echo data", "echo edited")
    database.edit("app: {", "db: {was: app, ")
    database.apply()
    database.take_record()
    if way_back == "rollback":
        database.run("rollback", "--yes", "--to", "1")
    else:
        database.write(LOCAL + DATABASE)
        database.apply()
    assert database.record() == ["data", "data"]
    assert {node for _, node in database.status()} == set(NODES)
    assert database.status()["data", "app1"]["action"] == "update"


def test_a_refused_run_moves_nothing(database):
    database.edit("  serve:", "  restart:")
    database.edit("  data:", "  other:")
    database.edit("echo data", "echo other")
    database.apply(status=2)
    assert {task for task, _ in database.status()} == {"found", "data", "config", "serve"}


def test_a_task_that_is_renamed_while_it_runs_is_collected_under_its_new_name(project):
    project.tasks("load: {run: echo load >> RECORD; GATE, teardown: echo gone >> RECORD}")
    first = project.start()
    until(lambda: len(project.record()) == 2)
    first.kill()
    first.wait()
    project.edit("  load:", "  fill:")
    second = project.start()
    until(lambda: ("fill", "app1") in project.status())
    second.kill()
    second.wait()
    project.open_gate()
    project.apply()
    assert project.record() == ["load", "load"]
    assert {key: unit["status"] for key, unit in project.status().items()} == {
        ("fill", node): "done" for node in NODES
    }


def test_a_generated_password_follows_its_parameter_into_a_service(project):
    body = """
    params: {password: {generate: 20}}
    tasks: {use: {inputs: {p: "{{ params.password }}"}, run: echo ran >> RECORD}}
    """
    project.write(LOCAL + body.replace("\n    ", "\n"))
    project.apply()
    project.take_record()
    project.write(body, "services/db.yaml")
    project.write(LOCAL.replace("}}", "}, services: [db]}"))
    assert_that_nothing_runs(project)


def test_nodes_that_join_or_leave_do_not_prevent_a_move(project):
    project.tasks("a: {run: echo $FORMUP_NODE >> RECORD, teardown: echo no $FORMUP_NODE >> RECORD}")
    project.apply()
    project.take_record()
    for old, new, size, ran in (("a", "b", 3, "app3"), ("b", "c", 2, "no app3")):
        project.edit(f"  {old}:", f"  {new}:")
        project.edit(f"local: {5 - size}", f"local: {size}")
        project.apply()
        assert project.take_record() == [ran]
