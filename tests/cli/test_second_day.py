"""Services, limits, drift, rollback and saved plans."""

import json
import os
import re

import pytest

from tests.support.project import LOCAL, until

APP = """
config: {files: {conf: {template: conf.j2, mode: "0640"}, tree: {source: tree}}}
restart:
  watch: config
  inputs: {v: "{{ params.v }}"}
  rollout: {canary: 1}
  run: echo $FORMUP_NODE $v $(cat conf tree/*) >> RECORD; touch up; test $v != bad
  check: {run: test -e up, stable: 0}
"""


@pytest.fixture
def app(project):
    project.tasks(APP, LOCAL + "params: {v: one, pw: {secret: true, default: a-long-secret}}")
    project.write("t1", "conf.j2")
    project.write("s1", "tree/file")
    project.apply()
    project.take_record()
    return project


class TestServices:
    @pytest.fixture(autouse=True)
    def service(self, project):
        project.write(
            """
            params: {greeting: hi}
            data: {db: {port: 1, user: u}}
            tasks:
              init: {step: 1, once: true, outputs: [id], run: echo 7 > $FORMUP_OUTPUTS/id}
              serve:
                step: 3
                inputs:
                  text: "{{ params.greeting }} {{ node.data.db.port }} {{ tasks.init.primary.id }}"
                run: echo serve $FORMUP_NODE $text >> RECORD
                teardown: echo stop $FORMUP_NODE >> RECORD
            """,
            "services/db.yaml",
        )
        project.write("tasks: {x: {run: 'false'}}", "services/absent.yaml")
        project.write(
            """
            roles:
              a: {nodes: {local: 2}, primary: a2, services: [db], data: {db: {port: 2}}}
              b: {nodes: {local: 1}}
            tasks:
              between:
                step: 2
                target: I@db:role:primary
                needs: [absent.x]
                when: not services.absent.nodes
                inputs: {id: "{{ tasks.db.init.primary.id }}"}
                run: echo between $FORMUP_NODE $id >> RECORD
            """
        )

    def test_their_tasks_merge_by_step(self, project):
        project.apply("-P", "greeting=yo")
        first, *rest = project.record()
        assert (first, sorted(rest)) == ("between a2 7", ["serve a1 yo 2 7", "serve a2 yo 2 7"])
        assert project.plan("-P", "greeting=no", "-P", "db.greeting=yo") == {}
        assert [node["name"] for node in project.json("nodes", "I@db:role:secondary")] == ["a1"]

    def test_moving_one_is_one_line(self, project):
        project.apply()
        project.take_record()
        project.edit(" services: [db],", "")
        project.edit("{local: 1}", "{local: 1}, services: [db]")
        project.apply("--remove", "db.serve")
        assert sorted(project.record()) == ["between b1 7", "serve b1 hi 1 7", "stop a1", "stop a2"]

    def test_mistakes_point_into_the_right_file(self, project):
        project.edit("step: 3", "stepp: 3", "services/db.yaml")
        project.edit("[db]", "[db, dbb]")
        project.edit("primary: a2", "primary: a*")
        found = project.json("check", status=2)["diagnostics"]
        assert [(d["file"], d["line"]) for d in found if d["severity"] == "error"][:3] == [
            *(("formup.yaml", 2), ("formup.yaml", 2), ("services/db.yaml", 6))
        ]


def test_guards_of_nested_groups_all_hold(project):
    project.tasks(
        """
        outer:
          when: node.name == 'app1'
          env: {x: outer}
          tasks:
            inner:
              when: "true"
              tasks:
                a: {run: echo $FORMUP_NODE $x >> RECORD}
                b: {when: "false", target: nobody, run: "false"}
        """
    )
    assert project.plan() == {("outer.inner.a", "app1"): "create"}
    project.apply()
    assert project.record() == ["app1 outer"]


def test_a_probe_that_hangs_stops_the_run(project):
    probe = "{probe: test $FORMUP_NODE = app1 || sleep 600, timeout: 1}"
    project.tasks(f"a: {{primary: {probe}, only: primary, run: echo ran >> RECORD}}")
    assert "gives no answer on app2" in project.apply(status=1).stderr
    assert project.record() == []


def test_rollback_leaves_a_migration_done(app):
    migrate = "  m: {once: true, run: echo up >> RECORD, teardown: echo down >> RECORD}\n"
    app.edit("tasks:\n", "tasks:\n" + migrate)
    app.apply("-P", "v=bad", status=1)
    assert "'failed'" in app.run("drift", status=3).stdout
    app.run("rollback", "--yes", "--to", "2", status=2)
    app.run("rollback", "--yes")
    app.apply()
    assert [line for line in app.record() if line in ("up", "down")] == ["up"]


def test_a_limit_leaves_the_rest_as_it_is(app):
    app.edit("check: {run: test -e up, stable: 0}", "teardown: echo gone >> RECORD")
    app.apply("-P", "v=two", "--limit", "app2")
    assert app.take_record() == ["app2 two t1s1"]
    assert app.plan("-P", "v=two") == {("restart", "app1"): "update"}
    app.edit("local: 2", "local: 1")
    app.apply("--limit", "app1")
    assert app.take_record() == ["app1 two t1s1"]
    app.apply("--limit", "app2")
    assert app.record() == ["gone"]


@pytest.mark.parametrize("wait", ["needs: a", "step: 1", "rollout: {primary: first}"])
def test_a_limit_refuses_what_waits_for_something_outside(project, wait):
    project.tasks(f"a: {{run: echo a >> RECORD}}\nb: {{{wait}, run: echo b >> RECORD}}")
    assert "on app1, which has yet to run" in project.apply("--limit", "app2", status=2).stderr
    assert project.record() == []


def test_drift_is_found_without_a_change_and_repaired(app):
    assert app.json("drift") == {"drift": [], "checked": 4, "unreachable": {}, "disputed": []}
    (app.work("app1") / "conf").write_text("by hand")
    (app.work("app2") / "up").unlink()
    found = [(d["task"], d["node"], d["problem"]) for d in app.json("drift", status=3)["drift"]]
    assert found == [
        ("config", "app1", "conf has other content"),
        ("restart", "app2", "the check fails (exit code 1 at line 1: test -e up)"),
    ]
    assert ((app.work("app1") / "conf").read_text(), app.plan()) == ("by hand", {})
    app.apply("--repair")
    assert sorted(app.record()) == ["app1 one t1s1", "app2 one t1s1"]
    (app.work("app2") / "conf").chmod(0o600)
    assert "conf has another mode" in app.run("drift", status=3).stdout


def test_rollback_takes_files_and_parameters_from_the_state(app):
    (app.path / "tree/large").write_bytes(b"\n" * 100_000)
    app.apply("-P", "v=two")
    app.write("t3", "conf.j2")
    app.write("s3", "tree/file")
    app.apply("-P", "v=bad", status=1)
    app.take_record()
    for name in ("formup.yaml", "conf.j2", "tree/large"):
        os.remove(app.path / name)
    app.run("rollback", "--yes")
    assert sorted(app.take_record()) == ["app1 two t1s1", "app2 two t1s1"]
    assert "Nothing to do" in app.run("rollback", "--yes").stdout
    app.run("rollback", "--yes", "--to", "1")
    assert sorted(app.record()) == ["app1 one t1s1", "app2 one t1s1"]
    assert b"a-long-secret" not in app.stored()


def test_a_saved_plan_is_applied_once(app):
    app.run("plan", "--out", "../saved", "-P", "v=two", "--limit", "app1")
    app.path = app.path.parent
    app.run("apply", "--plan", "saved")
    assert "its state changed" in app.run("apply", "--plan", "saved", status=2).stderr
    assert app.record() == ["app1 two t1s1"]


@pytest.mark.parametrize("what", ["files", "parameters", "secret parameters"])
def test_a_stale_plan_is_refused(app, what):
    app.run("plan", "--out", "saved", "-P", "pw=some-secret")
    assert "some-secret" not in (app.path / "saved").read_text()
    if what == "files":
        app.write("t2", "conf.j2")
    args = ["-P", "pw=other-secret" if "secret" in what else "pw=some-secret"]
    args += ["-P", "v=two"] * (what == "parameters")
    assert f"its {what} changed" in app.run("apply", "--plan", "saved", *args, status=2).stderr
    assert app.record() == []


def test_a_rollback_after_a_success_says_how_to_go_further_back(project):
    for word in ("old", "new"):
        project.tasks(f"a: {{run: echo {word}}}")
        project.apply()
    told = project.run("rollback", "--yes").stderr
    assert re.search(r"formup rollback --yes.* --to 1\n", told)
    assert "L@a,b" in project.run("plan", "--limit", "a,b", status=2).stderr
    project.run("destroy", "--yes")
    assert "since it was destroyed" in project.run("rollback", "--yes", status=2).stderr


def test_collecting_a_failure_still_gives_the_plan_event(project):
    project.tasks("a: {run: echo a >> RECORD; GATE; false}")
    run = project.start()
    until(lambda: len(project.record()) == 2)
    run.kill()
    run.wait()
    project.open_gate()
    events = [json.loads(line) for line in project.apply("--json", status=1).stdout.splitlines()]
    assert [event["event"] for event in events][-2:] == ["plan", "run_finished"]
