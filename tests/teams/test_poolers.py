"""The state behind the real PgBouncer."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.hosts import inside, need_fleet
from tests.support.needs import need_programs
from tests.support.project import until
from tests.teams.test_stalled_state import have_unread_queries

CONFIG = """
[databases]
* = host={path} user=postgres
[pgbouncer]
unix_socket_dir = {path}
listen_addr = 127.0.0.1
listen_port = 6432
auth_type = any
pool_mode = {mode}
"""
ONE = "name: test\nroles: {app: {nodes: {local: 1}}}\n"
SILENCE = 3
HASTY = f"from formup._state import heartbeat; heartbeat.SILENCE = {SILENCE}\n"
HOLD = """
import os, signal, sys
from formup._state.postgres import PostgresStore
store = PostgresStore(os.environ["FORMUP_STATE"], "state")
def statements():
    for number in range(5000):
        yield "INSERT INTO holders VALUES (?, 0, '')", (str(number),)
    print("writing", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
with store.lock("test").held("apply", lambda _: False):
    session = store.session()
"""
HOLDER = (
    "SELECT extract(epoch FROM now() - {}) FROM pg_stat_activity JOIN holders USING (pid)"
    " WHERE stack = 'test'"
)


@pytest.fixture
def pooled(project, postgres):
    """Call it with a mode, to keep the project's state behind such a pooler.

    It returns the words that run a command in the pooler's network, which has only loopback.
    """
    need_fleet()
    need_programs("pgbouncer", "ip", "nsenter")
    started = []

    def start(mode):
        config = postgres.path / "pgbouncer.ini"
        config.write_text(CONFIG.format(path=postgres.path, mode=mode))
        script = f"ip link set lo up && exec /usr/sbin/pgbouncer -q -u nobody {config}"
        started.append(subprocess.Popen(["unshare", "--net", "sh", "-c", script]))
        until((postgres.path / ".s.PGSQL.6432").exists)
        project.env["FORMUP_STATE"] = f"{postgres.database()}&port=6432"
        project.tasks("t: {run: echo ran >> RECORD}")
        return ["nsenter", f"--net=/proc/{started[-1].pid}/ns/net"]

    yield start
    for process in started:
        process.terminate()
        process.wait()


def test_session_pooling_works(project, pooled):
    pooled("session")
    project.apply()
    project.apply("--force", "t")
    assert len(project.record()) == 4


def test_transaction_pooling_is_refused_before_a_second_run_can_share_the_lock(project, pooled):
    pooled("transaction")
    project.run("status", status=(0, 1))
    assert "a pooler shares its sessions" in project.apply(status=1).stderr
    assert not project.record()


def test_a_silent_machine_loses_the_lock_and_starts_nothing_more(project, pooled):
    network = pooled("session")
    project.tasks(
        """
        slow: {run: echo began >> RECORD; GATE}
        next: {needs: [slow], run: echo next >> RECORD}
        """,
        ONE,
    )
    usual = project.command, project.env
    main = "from formup.__main__ import main; main()"
    project.command = [*network, sys.executable, "-c", HASTY + main]
    project.env = project.env | {"FORMUP_STATE": project.env["FORMUP_STATE"] + "&host=127.0.0.1"}
    first = project.start()
    project.command, project.env = usual
    until(project.record)
    project.apply(status=4)
    subprocess.run([*network, "ip", "link", "set", "lo", "down"], check=True)
    project.open_gate()
    project.apply("--wait")
    subprocess.run([*network, "ip", "link", "set", "lo", "up"], check=True)
    assert first.wait(60) == 1
    assert "has ended, and any lock with it" in first.output()
    assert "Traceback" not in first.output()
    assert project.record() == ["began", "next"]


def holding(project, body):
    """Start a process that takes the lock, and then runs these lines."""
    argv = [sys.executable, "-c", HASTY + HOLD + body]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, env=project.env, text=True, **pipes)


def test_a_controller_that_is_only_blocked_keeps_the_lock(project, pooled, postgres):
    pooled("session")
    url = project.env["FORMUP_STATE"].removesuffix("&port=6432")
    body = "    print(flush=True); input()\n    with session.consistent(): input()\n"
    with holding(project, body + "    store.lock('test').confirm()") as holder:
        holder.stdout.readline()
        began = postgres.sql(url, "SELECT now()::text")[0][0]
        for since in (f"'{began}'", "xact_start"):
            query = HOLDER.format(since)
            until(lambda query=query: (postgres.sql(url, query)[0][0] or 0) > SILENCE + 1)
            print(file=holder.stdin, flush=True)
        assert holder.wait(60) == 0, holder.stderr.read()


def test_silence_in_the_middle_of_a_write_loses_the_lock_and_the_write(
    project, pooled, postgres, monkeypatch
):
    pooled("session")
    monkeypatch.setattr("formup._state.heartbeat.SILENCE", SILENCE)
    with holding(project, "    session.write(statements())") as holder:
        try:
            assert holder.stdout.readline() == "writing\n"
            project.apply("--wait")
        finally:
            holder.send_signal(signal.SIGCONT)
        assert "has ended, and any lock with it" in holder.stderr.read()
    url = project.env["FORMUP_STATE"].removesuffix("&port=6432")
    assert postgres.sql(url, "SELECT stack FROM holders") == [("test",)]


def test_a_beat_without_an_answer_does_not_keep_ctrl_c_from_working(project, pooled, postgres):
    need_programs("ss")
    network = pooled("session")[1].removeprefix("--net=")
    url = project.env["FORMUP_STATE"].removesuffix("&port=6432")
    with holding(project, "    print(flush=True); input()") as holder:
        holder.stdout.readline()
        ((pid,),) = postgres.sql(url, "SELECT pid FROM holders")

        def stop_between_beats():
            os.kill(pid, signal.SIGCONT)
            os.kill(pid, signal.SIGSTOP)
            until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
            query = f"SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}"
            return postgres.sql(url, query) == [("ClientRead",)]

        try:
            until(stop_between_beats)
            with inside(network):
                until(lambda: have_unread_queries([pid]))
            holder.send_signal(signal.SIGINT)
            assert holder.wait(60) == -signal.SIGINT
        finally:
            os.kill(pid, signal.SIGCONT)
