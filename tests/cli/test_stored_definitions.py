"""Rolling back to a definition that an earlier formup accepted, and that today's would refuse."""

import contextlib
import json
import sqlite3

import pytest

pytestmark = pytest.mark.state_file

SLIPS = """
name: test
params: {x: "no"}
roles: {a: {nodes: {local: 1}}, b: {nodes: {local: 1}}}
tasks:
  braces: {role: a, run: "echo '{{ params.x }}' >> RECORD"}
  excluded: {target: "N@a and not spare", run: echo excluded >> RECORD}
  path: {role: a, env: {MANPATH: "/opt:$MANPATH"}, run: echo "$MANPATH" >> RECORD}
  truth: {role: a, inputs: {t: "{{ 'on' if params.x else 'off' }}"}, run: echo $t >> RECORD}
  watcher: {role: b, watch: [braces], run: ":"}
  one: {role: a, files: {same: {content: one}}}
  two: {role: a, files: {same: {content: two}}}
  group: {rollout: {window: 1}, tasks: {here: {role: a, run: "true"}, there: {role: b, run: echo}}}
"""


def store(project, text):
    """Make the last good definition one with this file, in the form that a release has stored."""
    project.tasks("a: {run: ':'}", "name: test\nroles: {a: {nodes: {local: 1}}}")
    project.apply()
    project.write(text)
    state = project.path / ".formup/state.db"
    with contextlib.closing(sqlite3.connect(state)) as database, database:
        definition = json.loads(database.execute("SELECT value FROM definitions").fetchone()[0])
        del definition["kept"], definition["is_strict"]
        database.execute("UPDATE definitions SET value = ?", [json.dumps(definition).encode()])
        stored = b"=" + (project.path / "formup.yaml").read_bytes()
        database.execute("UPDATE files SET value = ?", [stored])


def test_a_rollback_gives_slips_the_meaning_that_they_had(project):
    store(project, SLIPS)
    assert project.apply(status=2).stderr.count(": error: ") == 7
    assert "warning: a script is not templated" in project.run("rollback", "--yes").stderr
    assert project.record() == ["{{ params.x }}", "excluded", "/opt:$MANPATH", "on"]
    assert "Nothing to do" in project.run("rollback", "--yes").stdout


def test_a_stored_file_that_has_no_meaning_today_is_said_to_be_stored(project):
    store(project, "name: test\nroles: {a: {nodes: {local: 1}}}\ntasks: {a: {gone_plugin: x}}")
    refused = project.run("rollback", "--yes", status=2)
    assert "this is the file as run 1 stored it, which cannot be edited" in refused.stderr
