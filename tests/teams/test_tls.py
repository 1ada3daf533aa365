"""TLS to the real PostgreSQL, and to the real Temporal behind haproxy."""

import contextlib
import shutil
import socket
import subprocess

import pytest

from tests.support.certificates import issue
from tests.support.needs import need_programs
from tests.support.postgres import Postgres
from tests.support.project import until

HAPROXY = """
defaults
  timeout connect 10s
  timeout client 2m
  timeout server 2m
listen temporal
  bind fd@{descriptor} ssl crt {folder}/both.pem alpn h2
  server only {address}
"""


@pytest.fixture
def folder(tmp_path):
    for name in ("own", "other"):
        issue(tmp_path, name)
    return tmp_path


def test_the_state_is_reached_over_tls_with_the_right_ca_only(project, folder):
    with contextlib.closing(Postgres(tls=(folder / "own.crt", folder / "own.pem"))) as postgres:
        url = f"postgresql://postgres@127.0.0.1:{postgres.port}/postgres?sslmode=verify-full"
        project.tasks("t: {run: echo ran >> RECORD}")
        for ca, cause in (("other-ca.crt", "certificate verify failed"), ("no", "does not exist")):
            project.env["FORMUP_STATE"] = f"{url}&sslrootcert={folder / ca}"
            refused = project.apply(status=1).stderr
            assert cause in refused
            assert "sslrootcert is the server's CA" in refused
        project.env["FORMUP_STATE"] = f"{url}&sslrootcert={folder}/own-ca.crt"
        project.apply()
    assert project.record() == ["ran", "ran"]


@pytest.fixture
def behind_tls(project, temporal, folder):
    need_programs("haproxy")
    (folder / "both.pem").write_text(
        "".join((folder / f"own.{e}").read_text() for e in ("crt", "pem"))
    )
    with socket.create_server(("127.0.0.1", 0)) as door:
        config = folder / "haproxy.cfg"
        config.write_text(
            HAPROXY.format(descriptor=door.fileno(), folder=folder, address=temporal.address)
        )
        program = shutil.which("haproxy") or "/usr/sbin/haproxy"
        proxy = subprocess.Popen([program, "-db", "-f", config], pass_fds=[door.fileno()])
        project.env["TEMPORAL_ADDRESS"] = f"127.0.0.1:{door.getsockname()[1]}"
    yield
    proxy.kill()
    proxy.wait()


@pytest.mark.usefixtures("behind_tls")
def test_a_site_is_reached_over_tls_with_the_right_ca_only(project, hosts, folder):
    config = hosts(1).ssh_config
    project.tasks("t: {run: echo ran >> RECORD}", "name: test\nnodes: {node1: {site: east}}")
    project.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"] = str(folder / "other-ca.crt")
    for words in (("apply", "--yes"), ("worker", "--site", "east")):
        refused = project.run(*words, status=1)
        told = refused.stdout + refused.stderr
        assert "certificate is not trusted (UnknownIssuer)" in told, told
        assert "TEMPORAL_TLS_SERVER_CA_CERT_PATH" in told
    project.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"] = str(folder / "own-ca.crt")
    worker = project.start("worker", "--site", "east", "--ssh-config", config)
    until(lambda: "Working for" in worker.output() or worker.poll() is not None)
    assert worker.poll() is None, worker.output()
    project.apply()
    assert project.record() == ["ran"]
