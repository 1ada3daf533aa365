"""Temporal's development server, and sites that nothing but their workers can reach."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading

from tests.support.hosts import Hosts, inside
from tests.support.needs import need
from tests.support.project import until

KEY = "0123456789abcdef0123456789abcdef"


class Temporal:
    """A running development server on loopback, which keeps nothing on disk."""

    def __init__(self, folder):
        self.program = shutil.which(os.environ.get("FORMUP_TEST_TEMPORAL", "temporal"))
        need(self.program, "the program temporal")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._log = folder / "temporal.log"
        self.start()

    def start(self):
        """Start it, always on the same port, and wait until it serves."""
        argv = [self.program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*argv, "--port", str(self.port)], stdout=log, stderr=log, cwd=self._log.parent
            )
        until(lambda: "Server:" in self._log.read_text())

    def close(self):
        """End it at once, as a crash would."""
        self._process.kill()
        self._process.wait()


class Site:
    """Hosts named NAME1 and so on, in a network whose one way out leads to Temporal."""

    def __init__(self, name, count, project, temporal):
        self.name = name
        self.hosts = Hosts(count, isolated=True)
        self._project = project
        config = self.hosts.ssh_config
        lines = [line for line in config.read_text().splitlines() if "ProxyCommand" not in line]
        config.write_text("\n".join(lines).replace("Host node", f"Host {name}"))
        with inside(self.hosts.path / "network"):
            self._door = socket.create_server(("127.0.0.1", temporal.port))
        threading.Thread(target=self._admit, args=[temporal.port], daemon=True).start()

    def worker(self, **env):
        """Start a worker inside the site, with these variables, and wait until it works."""
        project = self._project
        usual = project.command, project.env
        project.command = ["nsenter", f"--net={self.hosts.path}/network", *project.command]
        project.env = {k: v for k, v in project.env.items() if k != "FORMUP_STATE"} | env
        try:
            worker = project.start(
                "worker", "--site", self.name, "--ssh-config", self.hosts.ssh_config
            )
        finally:
            project.command, project.env = usual
        until(lambda: "Working for" in worker.output() or worker.poll() is not None)
        assert worker.poll() is None, worker.output()
        return worker

    def close(self):
        """Close the way out, and remove the hosts."""
        self._door.shutdown(socket.SHUT_RDWR)
        self._door.close()
        self.hosts.close()

    def _admit(self, port):
        while True:
            try:
                inner = self._door.accept()[0]
            except OSError:
                return
            threading.Thread(target=_forward, args=(inner, port), daemon=True).start()


def _forward(inner, port):
    def copy(source, target):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    with (
        inner,
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port)) as outer,
    ):
        (back := threading.Thread(target=copy, args=(outer, inner), daemon=True)).start()
        copy(inner, outer)
        back.join()
