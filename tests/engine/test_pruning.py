import contextlib
import os
import sqlite3
import time

import pytest

import formup
from formup._runner import journal
from formup._stack.options import Options, state_fields
from formup._state import ledger
from tests.support.simulation import World


def test_the_state_keeps_the_latest_runs_and_what_units_stand_on(project, monkeypatch):
    monkeypatch.setattr(ledger, "KEPT_RUNS", 3)
    project.tasks(
        "old: {run: echo old}\nnew: {inputs: {v: '{{ params.v }}'}, run: echo $v}",
        "params: {v: x}\nroles: {app: {nodes: {local: 1}}}",
    )
    given = project.env.get("FORMUP_STATE", "")
    options = Options(file=project.path / "formup.yaml", name="project", **state_fields(given))
    for number in range(8):
        formup.Stack(options.file, name="project", state=given, params={"v": f"v{number}"}).apply()
    assert [run["run"] for run in project.json("history")] == [8, 7, 6, 1]
    database = options.store().open(create=False)
    assert [row[0] for row in database.rows("SELECT data FROM logs ORDER BY attempt")] == [
        *(b"old\n", b"v5\n", b"v6\n", b"v7\n")
    ]
    assert database.rows("SELECT value FROM blobs WHERE length(value) = 2") == [(b"v7",)]
    database.close()


def test_a_journal_forgets_only_what_was_released_long_ago(tmp_path, monkeypatch):
    (tmp_path / "journal").write_bytes(b"\ntorn end {'status': 'do")
    book = journal.Journal(os.fsencode(tmp_path))
    for name in ("open", "recent", *(f"old{n}" for n in range(3000))):
        book.lock(name)
        book.append("end", {"status": "done", "message": "é" * 20})
    book.release(f"old{n}" for n in range(3000))
    later = time.time() + journal.MEMORY + 5
    monkeypatch.setattr(time, "time", lambda: later)
    book.release(["recent"])
    book.compact()
    assert (tmp_path / "journal").stat().st_size < 300
    assert [list(book.lock(name)) for name in ("open", "recent", "old1", "torn")] == [
        *(["end"], ["released"], [], [])
    ]


@pytest.mark.parametrize("secret", [False, True])
def test_what_all_nodes_share_is_stored_once_and_outlasts_pruning(tmp_path, secret):
    world, long = World(tmp_path), "members " * 1000
    task = {
        "run": "t",
        "teardown": "undo",
        "check": "true",
        "inputs": {"me": "{{ node.name }}", "all": "{{ params.all }}"},
    }
    cluster = {"roles": {"r": {"nodes": ["n[1:100]"]}}, "tasks": {"t": task}}
    world.write(cluster | {"params": {"all": {"default": long, "secret": secret}}})
    assert world.apply().done == 100
    assert world.apply().unchanged == 100
    with contextlib.closing(sqlite3.connect(tmp_path / ".formup/state.db")) as database:
        stored = b"".join(value for (value,) in database.execute("SELECT value FROM blobs"))
    assert stored.count(long.encode()) == (0 if secret else 2)  # to show, and to run with
    world.take()
    world.apply(destroy=True)
    given = {(span.env["me"], span.env["FORMUP_NODE"], span.env["all"]) for span in world.take()}
    assert given == {(f"n{i}", f"n{i}", long) for i in range(1, 101)}
