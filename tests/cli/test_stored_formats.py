"""What a release stored has to open in every later one. Add a folder; never remake an old one."""

import os
import shutil
import sqlite3

import pytest

from formup._runner.journal import Journal
from tests.support.project import ROOT


@pytest.fixture(params=sorted((ROOT / "tests/cases").glob("format-*")), ids=lambda path: path.name)
def stored(request, project):
    shutil.copytree(request.param, project.path, dirs_exist_ok=True)
    (project.path / ".formup").mkdir()
    database = sqlite3.connect(project.path / ".formup/state.db")
    database.executescript((project.path / "state.sql").read_text())
    database.close()
    project.env["FORMUP_KEY"] = "fixture"
    return project


def test_a_state_opens_whole_and_makes_nothing_run_again(stored):
    assert stored.json("plan") == {"units": [], "unchanged": 5}
    assert stored.json("outputs", "--show-secrets") == {"id": "cluster-7"}
    assert stored.json("logs", "serve", "db2")[0]["output"] == "serving\n"
    assert "Nothing to do" in stored.run("rollback", "--yes").stdout
    stored.run("destroy", "--yes")
    assert {log["output"] for log in stored.json("logs", "serve")} == {"leaving\n"}


def test_a_saved_plan_is_still_applied(stored):
    stored.run("run", "*", "--", "touch", "conf")
    stored.run("apply", "--plan", "plan.json")
    assert [unit["task"] for unit in stored.json("history", "2")] == ["serve", "serve"]


def test_a_journal_still_knows_its_attempts(stored):
    attempt = (stored.path / "journal").read_text().split()[0]
    records = Journal(os.fsencode(stored.path)).take(attempt)
    assert (records["end"]["status"], "released" in records) == ("done", True)
