"""A rehearsal is never taken for the real thing, and leaves nothing that cannot be ended."""

import re
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.project import until
from tests.support.rehearsal import HEAD, printed, rehearse, running, shell


def start_waiting(project, *flags):
    # After a failed test, the fixture's destroy would wait for these units without the timeout.
    script = "echo began; until test -e go; do sleep 0.02; done"
    project.tasks(f"t: {{run: '{script}', timeout: 90s}}", HEAD)
    process = project.start("apply", "--rehearse", "-v", *flags)
    until(lambda: process.output().count("| began") == 2)
    return process


def test_a_rehearsals_state_never_reaches_the_real_nodes(project):
    project.tasks("t: {run: echo ran >> RECORD, teardown: echo gone >> RECORD}")
    assert "real nodes" in project.run("plan", "--rehearse", "--out", "p.plan", status=2).stderr
    assert not (project.path / "p.plan").exists()
    rehearse(project, "--keep")
    [state] = Path(project.env["XDG_RUNTIME_DIR"]).glob("formup-rehearsals-*/*/state.db")
    copy = shutil.copy(state, project.path / "copy.db")
    commands = ["apply -y --force t", "destroy -y", "run app1 true", "drift", "enroll app1"]
    for path in (state.parent, copy, state.with_name("unmade.db")):
        for command in commands:
            refused = project.run(*command.split(), "--state", path, status=2)
            assert "is the state of a rehearsal" in refused.stderr
    project.env["FORMUP_STATE"] = str(state)
    assert "is the state of a rehearsal" in project.apply(status=2).stderr
    del project.env["FORMUP_STATE"]
    assert project.record() == []


def test_one_rehearsal_can_wait_for_another(project):
    first = start_waiting(project, "--keep")
    refused = project.run("apply", "--rehearse", status=4)
    assert "stack 'test' is locked: a rehearsal by" in refused.stderr
    second = project.start("apply", "--rehearse", "--wait")
    until(lambda: "; waiting" in second.output())
    for node in ("far1", "far2"):
        shell(project, node, "touch go")
    assert (first.wait(), second.wait()) == (0, 0)
    assert "2 unchanged" in second.output()


@pytest.mark.parametrize("command", ["destroy", "rollback", "drift", "run far1 true"])
def test_a_command_for_kept_stand_ins_says_that_there_are_none(project, command):
    project.tasks("t: {run: echo said}", HEAD)
    rehearse(project)
    said = project.run(*command.split(), "--rehearse", status=2).stderr
    assert "none are kept" in said
    assert "formup apply --rehearse --keep\n" in said
    assert printed(project, "t")["far1"] == ["said"]


def test_reports_and_advice_say_that_it_is_a_rehearsal(project):
    project.tasks("t: {run: 'true'}", HEAD)
    rehearse(project)
    assert "formup report --rehearse\n" in project.run("report", status=2).stderr
    assert project.json("report", "--rehearse")["rehearsal"] is True
    root = ElementTree.fromstring(project.run("report", "--rehearse", "--format=junit").stdout)
    assert root.get("name") == "test (rehearsal)"
    assert root.find(".//testcase").get("classname") == "test (rehearsal).t"
    for words in (("report", "--format=markdown"), ("plan", "--markdown")):
        assert "`test` (rehearsal)" in project.run(*words, "--rehearse").stdout
        assert "rehearsal" not in project.run(*words).stdout
    advice = project.run("logs", "--rehearse", "--run=9", status=2).stderr
    assert "formup history --rehearse\n" in advice


def test_all_that_a_rehearsal_advises_is_for_the_stand_ins(project):
    project.tasks("t: {run: 'true', check: {run: 'false', timeout: 0.1}, once: true}", HEAD)
    lines = [
        "report",
        "logs --run 9",
        "drift",
        "apply",
        "apply --keep",
        "forget ghost",
        "logs far1",
    ]
    for line in lines:
        said = project.run(*line.split(), "--rehearse", status=(1, 2)).stderr
        advised = re.findall(r"\bformup .*", said)
        assert advised, said
        assert all(command.count("--rehearse") == 1 for command in advised), said


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_said_to_run_on_stand_ins_that_are_gone(project, number):
    process = start_waiting(project)
    process.send_signal(number)
    process.wait()
    assert "may still be running" not in process.output()
    until(lambda: project.json("status", "--rehearse")["units"] == [])
    assert {unit["reason"] for unit in project.json("plan", "--rehearse")["units"]} == {"new"}
    assert "it ended with its stand-in" in project.run("logs", "--rehearse").stdout


def test_what_runs_on_kept_stand_ins_is_collected_by_a_rehearsal(project):
    process = start_waiting(project, "--keep")
    process.terminate()
    process.wait()
    assert "may still be running" in process.output()
    assert "formup apply --rehearse --keep\n" in project.run("status", "--rehearse").stdout
    for node in ("far1", "far2"):
        shell(project, node, "touch go")
    rehearse(project)
    assert printed(project, "t") == {"far1": ["began"], "far2": ["began"]}


def test_kept_stand_ins_end_when_their_project_moves(project):
    word = f"daemon-of-{project.path.parent.name}"
    project.write("while :; do sleep 1; done", word)
    project.tasks(f"t: {{run: sh {project.path}/{word} &}}", HEAD)
    rehearse(project, "--keep")
    until(lambda: running(word))
    moved = project.path.rename(project.path.with_name("moved"))
    try:
        until(lambda: not running(word))
    finally:
        moved.rename(project.path)
