import json
import re
import sqlite3

import pytest

from formup._cli.group import cli as formup
from formup._state import migrations
from formup._state.sqlite import SqliteDatabase
from tests.support.project import LOCAL, ROOT
from tests.support.terminal import Terminal


@pytest.mark.state_file
def test_init_writes_a_cluster_that_works_and_never_overwrites(project):
    project.run("init")
    project.apply()
    assert len(set(project.json("outputs")["web"])) == 2
    project.run("init", status=2)
    project.run("plan", "--exit-code")
    project.run("plan", "--exit-code", "-P", "greeting=hi", status=3)


@pytest.mark.parametrize(
    "command", ["check", "plan", "status", "logs", "history", "outputs", "nodes"]
)
def test_asking_creates_nothing(project, command):
    project.tasks('a: {run: "true"}')
    project.json(command)
    assert [path.name for path in project.path.iterdir()] == ["formup.yaml"]


def test_the_plan_folds_nodes_and_shows_what_changed(project):
    project.tasks(
        """
        conf:
          inputs: {v: "{{ params.v }}"}
          files: {conf: {content: "name = {{ node.name }}\\nv = {{ inputs.v }}\\n"}}
        """,
        "params: {v: 1}\nroles: {web: {nodes: {local: 4}}}",
    )
    project.apply()
    assert project.run("plan", "-P", "v=2").stdout.splitlines() == [
        "~ conf  web[1:4]  file conf, input v changed",
        "    file conf:",
        "      -v = 1",
        "      +v = 2",
        '    input v: "1" -> "2"',
        "Plan: 4 to update, 0 unchanged.",
    ]


def test_apply_needs_a_yes(project):
    project.tasks("a: {run: echo ran >> RECORD}")
    assert "--yes" in project.run("apply", status=2).stderr
    for answer, status, lines in (("n", 1, 0), ("\x03", 130, 0), ("y", 0, 2)):
        with Terminal(project, "apply") as terminal:
            terminal.answer("[y/N]", answer)
            assert (terminal.wait(), len(project.record())) == (status, lines)


def test_json_gives_one_event_a_line(project):
    project.tasks("a: {target: app1, run: exit 3}")
    events = [json.loads(line) for line in project.apply("--json", status=1).stdout.splitlines()]
    assert [e["event"] for e in events] == ["plan", "unit_started", "unit_finished", "run_finished"]
    assert (events[2]["exit_code"], events[3]["status"]) == (3, "failed")


def test_a_failed_run_counts_the_unchanged_units_behind_its_failure(project):
    project.tasks("a: {run: 'true'}\nb: {run: 'true'}\nc: {run: 'true'}")
    project.apply()
    project.edit("b: {run: 'true'}", "b: {run: 'false'}")
    assert "2 failed, 4 unchanged" in project.apply("--keep-going", status=1).stderr


def test_history_and_logs_reach_back(project):
    project.tasks("a: {run: echo first; false}")
    project.apply(status=1)
    project.edit("first; false", "second")
    project.apply()
    assert [(r["run"], r["status"]) for r in project.json("history")] == [
        (2, "done"),
        (1, "failed"),
    ]
    assert [log["output"] for log in project.json("logs", "a", "app2")] == ["second\n"]
    assert "first" in project.run("logs", "--run", "1").stdout
    assert "did you mean 'app1'" in project.run("logs", "a", "ap1", status=2).stderr


def test_run_keeps_words_apart_and_reports_each_node(project):
    project.write(LOCAL)
    results = project.json("run", "N@app", "--", "printf", "%s|", "a b", "$HOME")
    assert [(r["node"], r["output"]) for r in results] == [
        (f"app{n}", "a b|$HOME|") for n in (1, 2)
    ]
    results = project.json("run", "*", "--", "test $FORMUP_NODE = app1 || exit 5", status=1)
    assert [result["exit_code"] for result in results] == [0, 5]
    assert "N@app" in project.run("run", "app", "--", "true", status=2).stderr


def test_output_cannot_drive_the_terminal(project):
    project.write(
        LOCAL
        + r"""
tasks:
  a:
    outputs: [x]
    run: printf 'a\033]0;t\007\033[2J\302\233b\rc\b\n' | tee $FORMUP_OUTPUTS/x
  b: {inputs: {x: "{{ tasks.a.here.x }}"}, run: echo "$x"; test -e RECORD.ok}
outputs: {x: "{{ tasks.a.primary.x }}"}
"""
    )
    results = [project.apply(status=1), project.run("status"), project.run("logs")]
    project.record_file.with_suffix(".ok").touch()
    results += [project.apply(), project.run("outputs", "x"), project.run("logs", "--json")]
    results.append(project.run("run", "app1", "--", r"printf '\033[1A'"))
    assert not re.search("[\x07\x08\x1b\x9b]", "".join(r.stdout + r.stderr for r in results))
    assert r"a\x9bb\rc\x08" in results[2].stdout


def test_parameters_come_from_flags_then_files_then_the_environment(project):
    project.write(
        """
        params:
          a: default
          b: default
          c: {env: SOME_C, default: default}
          d: {file: d.txt}
          flag: true
          ports: [1]
          version: "1.4"
        outputs: {all: "{{ params }}"}
        """
    )
    project.write("a: file\nb: file\nversion: 1.10\n", "values.yaml")
    project.write("from a file\n", "d.txt")
    project.env["SOME_C"] = "env"
    project.apply("-e", "values.yaml", "-P", "a=x=1", "-P", "flag=no", "-P", "ports=[2, 3]")
    assert project.json("outputs", "all")["all"] == {
        "a": "x=1",
        "b": "file",
        "c": "env",
        "d": "from a file",
        "flag": False,
        "ports": [2, 3],
        "version": "1.10",
    }


def test_a_nodes_file_lies_over_the_cluster_file(project):
    project.write("roles: {db: {nodes: {local: 1}, data: {pg: {port: 1, user: u}}}}")
    project.write(
        """
        roles: {db: {nodes: ["db[09:11]"]}}
        nodes: {db10: {data: {pg: {port: 2}}}, spare: }
        groups: {odd: "N@db and I@pg:port:1"}
        """,
        "hosts.yaml",
    )
    nodes = project.json("nodes", "not N@odd", "--nodes", "hosts.yaml")
    assert [(n["name"], n["data"]) for n in nodes] == [
        ("db10", {"pg": {"port": 2, "user": "u"}}),
        ("spare", {}),
    ]


@pytest.mark.state_file
def test_stacks_share_a_state_without_meeting_and_survive_a_renamed_folder(project):
    project.tasks("a: {run: echo ran >> RECORD}", "roles: {app: {nodes: {local: 1}}}")
    project.apply()
    project.apply("--name", "other")
    project.run("destroy", "--yes", "--name", "other")
    project.path = project.path.rename(project.path.with_name("moved"))
    assert (len(project.record()), project.plan()) == (2, {})


@pytest.mark.state_file
def test_two_projects_in_one_state_are_not_taken_for_each_other(project):
    text = "roles: {%s: {nodes: {local: 1}}}\ntasks: {a: {run: ':', teardown: echo x >> RECORD}}"
    for name in ("one", "two", "other/one"):
        project.write(text % name[-3:], f"{name}/formup.yaml")
        project.apply("-f", f"{name}/formup.yaml", "--state", "shared/", status=2 * ("/" in name))
    assert (project.record(), (project.path / "shared/state.db").exists()) == ([], True)


@pytest.mark.state_file
class TestState:
    def test_one_from_a_newer_formup_is_refused_untouched(self, project):
        project.tasks('a: {run: "true"}')
        project.apply()
        state = project.path / ".formup/state.db"
        with sqlite3.connect(state) as database:
            database.execute("PRAGMA user_version = 999")
        database.close()
        before = state.read_bytes()
        for command in (["status"], ["plan"], ["apply", "--yes"], ["destroy", "--yes"]):
            assert "newer formup" in project.run(*command, status=2).stderr
        assert state.read_bytes() == before

    @pytest.mark.parametrize("version", [1, 2])
    def test_one_from_before_the_first_release_is_refused_untouched(self, project, version):
        project.tasks('a: {run: "true"}')
        project.apply()
        state = project.path / ".formup/state.db"
        with sqlite3.connect(state) as database:
            database.execute(f"PRAGMA user_version = {version}")
        database.close()
        before = state.read_bytes()
        for command in (["status"], ["apply", "--yes"]):
            assert "before formup's first release" in project.run(*command, status=2).stderr
        assert state.read_bytes() == before

    def test_another_file_is_not_taken_for_one(self, project):
        project.tasks('a: {run: "true"}')
        before = (project.path / "formup.yaml").read_bytes()
        assert "not a formup state" in project.apply("--state", "formup.yaml", status=2).stderr
        assert (project.path / "formup.yaml").read_bytes() == before

    def test_a_migration_runs_once_and_keeps_the_data(self, project, monkeypatch):
        project.tasks('a: {run: "true"}')
        project.apply()
        later = (*migrations.STEPS, "ALTER TABLE units ADD COLUMN extra DEFAULT 7")
        monkeypatch.setattr(migrations, "STEPS", later)
        for _ in range(2):
            database = SqliteDatabase(project.path / ".formup/state.db", create=False)
            assert database.rows("SELECT node, extra FROM units") == [("app1", 7), ("app2", 7)]
            database.close()


def test_the_docs_name_every_command_and_option():
    commands = (ROOT / "docs/reference/commands.md").read_text()
    for name in formup.list_commands(None):
        command = formup.commands[name]
        flags = [flag for param in command.params for flag in param.opts if flag.startswith("--")]
        assert [word for word in (f"`{name}", *flags) if word not in commands] == []


def test_ctrl_c_among_the_imports_gives_no_traceback(project):
    project.write("import signal\nsignal.raise_signal(signal.SIGINT)", "site/click.py")
    project.env["PYTHONPATH"] = str(project.path / "site")
    assert project.run("status", status=130).stderr == "Interrupted.\n"
