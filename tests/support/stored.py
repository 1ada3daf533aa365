"""What earlier releases have stored."""

import shutil
import sqlite3

from tests.support.project import ROOT


def restore(project, name):
    shutil.copytree(ROOT / "tests/cases" / name, project.path, dirs_exist_ok=True)
    (project.path / ".formup").mkdir()
    database = sqlite3.connect(project.path / ".formup/state.db")
    database.executescript((project.path / "state.sql").read_text())
    database.close()
    project.env["FORMUP_KEY"] = "fixture"
    return project
