"""The real server on loopback, and real agents that pull from it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.project import is_running, until

TOKEN = "the-operators-own-token"


class Server:
    """A project's `formup serve`, with the agents that have enrolled."""

    def __init__(self, project):
        self._project = project
        self._agents = project.path.parent / "agents"
        self.address = None
        project.env["FORMUP_TOKEN"] = TOKEN

    def start(self, *args):
        """Start serving, and wait until it listens. A second start has the port of the first."""
        if self.address is None:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.process = self._project.start("serve", "--listen", self.address, *args)
        until(lambda: "Serving at" in self.process.output() or self.process.poll() is not None)
        self.url = self.process.output().split("Serving at ")[1].split()[0]
        return self

    def kill(self):
        """End the server at once, as a crash would."""
        self.process.kill()
        self.process.wait()

    def ask(self, method, path, body=None, token=TOKEN):
        """Send a request, and return the status and the answer, which is parsed if it is JSON."""
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            data = body if isinstance(body, bytes | None) else json.dumps(body)
            headers = {"X-Auth-Token": token} if token else {}
            target = urlsplit(path)._replace(scheme="", netloc="").geturl()
            connection.request(method, target, data, headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        if answer.status == 302:
            return self.ask(method, answer.getheader("location"), body, token)
        return answer.status, json.loads(text) if text.startswith("{") else text

    def enroll(self, node, python=None):
        """Run the printed command as that node would, by default under the oldest Python."""
        command = self._project.run("enroll", "--no-service", node).stdout
        home = self.home(node)
        (home / "bin").mkdir(parents=True, exist_ok=True)
        if not (link := home / "bin/python3").exists():
            link.symlink_to(
                python
                or os.environ.get("FORMUP_TEST_OLDEST_PYTHON")
                or Path(sys.executable).resolve()
            )
        env = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
        subprocess.run(command, shell=True, env=env, check=True, capture_output=True)
        until(lambda: self.agent(node))
        return command

    def home(self, node):
        """Return the home directory of a node's agent."""
        return self._agents / node

    def agent(self, node):
        """Return the process id of a node's agent, or None if it does not run."""
        path = self.home(node) / f".formup/agent/{node}/pid"
        pid = int(path.read_text() or 0) if path.exists() else 0
        return pid if is_running(pid) else None

    def credential(self, node):
        """Return the credential that a node's agent has stored."""
        path = self.home(node) / f".formup/agent/{node}/config.json"
        return json.loads(path.read_text())["credential"]

    def close(self):
        """End the agents and the server, and check that the server ended cleanly."""
        for home in self._agents.glob("*"):
            if pid := self.agent(home.name):
                os.kill(pid, signal.SIGKILL)
        if hasattr(self, "process"):
            self.process.terminate()
            assert self.process.wait() in (0, -signal.SIGKILL)
            assert "Traceback" not in self.process.output()
