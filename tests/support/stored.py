"""Puts back what a release has stored. tests/cases/README.md describes the cases."""

import contextlib
import gzip
import json
import shutil
import sqlite3

from tests.support.project import ROOT

CASES = ROOT / "tests/cases"
# The folder in which the release ran.
_ORIGIN = b"/srv/shop/"


def having(file):
    """Return the names of the cases that have this file, such as `format-3/local`."""
    return sorted(str(path.parent.relative_to(CASES)) for path in CASES.glob(f"format-*/*/{file}"))


def restore(project, name):
    """Make the project a copy of a case, and return the arguments that it was applied with."""
    shutil.copytree(CASES / name, project.path, symlinks=True, dirs_exist_ok=True)
    project.env["FORMUP_KEY"] = "fixture"
    if (project.path / "site").exists():
        project.env["PYTHONPATH"] = str(project.path / "site")
    if (dump := project.path / "state.sql").exists():
        (project.path / ".formup").mkdir()
        with contextlib.closing(sqlite3.connect(project.path / ".formup/state.db")) as database:
            database.executescript(dump.read_text())
            if (project.path / "stacks").exists():
                _move_local_nodes(database, project)
        restore_nodes(project, project.path / ".formup/local")
    arguments = project.path / "arguments"
    return arguments.read_text().split() if arguments.exists() else []


def restore_nodes(project, home):
    """Give the case's tokens and journals to the machine whose `~/.formup` is `home`."""
    for token in project.path.glob("stacks/*/*/token"):
        folder = home / token.parent.relative_to(project.path)
        shutil.copytree(token.parent, folder)
        # The release has made these too, and git keeps no empty folder.
        for empty in ("live/.outputs", "work"):
            (folder / empty).mkdir(parents=True, exist_ok=True)


def export(project):
    """Unpack the case's export, and return its path."""
    path = project.path / "export"
    path.write_bytes(gzip.decompress((project.path / "export.gz").read_bytes()))
    with contextlib.closing(sqlite3.connect(path)) as database:
        _move_local_nodes(database, project)
    return path


def planned(project, *arguments):
    """Return the units of the plan, and the number of those that are unchanged."""
    plan = project.json("plan", *arguments)
    return plan["units"], plan["unchanged"]


def activity(project, *arguments):
    """Apply, and return each unit that started as (task, node), and each notice as its text."""
    events = map(json.loads, project.apply("--json", *arguments).stdout.splitlines())
    return [
        event["message"] if event["event"] == "notice" else (event["task"], event["node"])
        for event in events
        if event.get("event") in ("unit_started", "notice")
    ]


def _move_local_nodes(database, project):
    """A token is compared only if the node's home is the stored one, so that has to move along."""
    here = f"{project.path.resolve()}/".encode()
    query = "SELECT rowid, value FROM entries WHERE kind = 'nodes'"
    with database:
        for row, value in database.execute(query).fetchall():
            moved = value.replace(_ORIGIN, here)
            database.execute("UPDATE entries SET value = ? WHERE rowid = ?", (moved, row))
