"""The state behind the real PgBouncer."""

import subprocess

import pytest

from tests.support.needs import need_programs, need_root
from tests.support.project import until

CONFIG = """
[databases]
* = host={path} user=postgres
[pgbouncer]
unix_socket_dir = {path}
listen_port = 6432
auth_type = any
pool_mode = {mode}
"""


@pytest.fixture
def pooled(project, postgres):
    """Call it with a mode, to keep the project's state behind such a pooler."""
    need_root()
    need_programs("pgbouncer")
    started = []

    def start(mode):
        config = postgres.path / "pgbouncer.ini"
        config.write_text(CONFIG.format(path=postgres.path, mode=mode))
        started.append(subprocess.Popen(["/usr/sbin/pgbouncer", "-q", "-u", "nobody", config]))
        until((postgres.path / ".s.PGSQL.6432").exists)
        project.env["FORMUP_STATE"] = f"{postgres.database()}&port=6432"
        project.tasks("t: {run: echo ran >> RECORD}")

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
