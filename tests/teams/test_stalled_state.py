"""A PostgreSQL server that has stopped answering does not keep formup from ending."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.support.needs import need_programs
from tests.support.project import until

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}\n"
SLOW = "slow: {run: echo began >> RECORD; GATE; echo ended >> RECORD}"
SESSIONS = (
    "SELECT pid FROM pg_stat_activity"
    " WHERE application_name = 'formup' AND datname = current_database()"
)


@pytest.fixture
def url(project, postgres):
    need_programs("ss")
    project.env["FORMUP_STATE"] = postgres.database()
    project.tasks(SLOW, ONE)
    return project.env["FORMUP_STATE"]


@contextlib.contextmanager
def stalled(postgres, url):
    """Stop the server's processes that serve formup, and let formup run into that."""
    pids = [pid for (pid,) in postgres.sql(url, SESSIONS)]
    assert pids
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: have_unread_queries(pids))
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def have_unread_queries(pids):
    """Whether each of those processes has been sent one, for whose answer formup now waits."""
    listing = subprocess.check_output(["ss", "--unix", "--processes", "--no-header"], text=True)
    unread = "".join(line for line in listing.splitlines() if line.split()[2] != "0")
    return all(f"pid={pid}," in unread for pid in pids)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_ends_a_run_and_the_next_collects(project, postgres, url, number):
    run = project.start()
    until(project.record)
    with stalled(postgres, url):
        run.send_signal(number)
        assert run.wait(60) == 1
    assert "gives no answer, so formup stops without it" in run.output()
    assert "Traceback" not in run.output()
    project.open_gate()
    project.apply("--wait")
    assert project.record() == ["began", "ended"]


def test_one_ctrl_c_ends_a_command_that_waits_for_the_lock(project, postgres, url):
    project.start()
    until(project.record)
    waiting = project.start("apply", "--yes", "--wait")
    until(lambda: "waiting" in waiting.output())
    with stalled(postgres, url):
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait(60) == 130
    assert "Traceback" not in waiting.output()
