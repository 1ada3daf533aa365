"""Whole Debian machines with systemd, for one test."""

import contextlib
import http.server
import os
import shlex
import socketserver
import subprocess
import threading
from functools import partial
from pathlib import Path

from rig.machines import GATEWAY, Rack
from tests.support.hosts import REMOTE, inside, need_fleet
from tests.support.needs import need_programs
from tests.support.project import until

_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class Machines:
    """Booted machines named node1 and so on, at 192.0.2.11 and up, with no route out.

    Every user of a machine may log in with the key of `ssh_config`. A machine that reboots comes
    back by itself, with its disk, a new boot id and a fresh network stack.
    """

    gateway = GATEWAY

    def __init__(self, count, kind="common"):
        need_fleet()
        need_programs("busybox", "ip", "mmdebstrap")
        self._rack = Rack(count, kind)
        self._closing = contextlib.ExitStack()
        self._closing.callback(self._rack.close)
        self.hosts = self._rack.machines
        self.image = self._rack.image
        self.network = self._rack.network
        self.shared = self._rack.shared
        self.ssh_config = self._rack.ssh_config
        self.head = REMOTE % count
        # The default key exchange would take much of the suite's time.
        self.ssh_config.write_text(
            f"KexAlgorithms curve25519-sha256\n{self.ssh_config.read_text()}"
        )

    def boot(self, *names):
        """Cut the power of these machines, start them, and wait until they are up."""
        for name in names:
            self.stop(name)
            self.hosts[name].power_on()
        for name in names:
            self.wait_until_up(name)

    def wait_until_up(self, name):
        """Wait until a machine has booted."""
        ask = "systemctl is-system-running --wait"
        try:
            until(lambda: self._run(name, ask).stdout.strip() in ("running", "degraded"))
        except AssertionError as error:
            error.add_note((self.hosts[name].path / "log").read_text())
            raise

    def reboot(self, name):
        """Have systemd reboot a machine, and wait until it is up again."""
        before = self.hosts[name].init()
        self._run(name, "systemctl reboot")
        until(lambda: self.hosts[name].init() not in (before, None))
        self.wait_until_up(name)

    def stop(self, name):
        """End all of a machine's processes at once. Its disk stays."""
        self.hosts[name].power_off()

    def rebuild(self, name):
        """Boot a machine with a fresh disk and id, under its old name, address and host key."""
        self.stop(name)
        self.hosts[name].install()
        self.boot(name)

    def sh(self, name, script):
        """Run as root inside a machine, without going through its sshd, and return the output."""
        result = self._run(name, script)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def _run(self, name, script):
        if not (init := self.hosts[name].init()):
            return subprocess.CompletedProcess(script, 1, "", f"{name} is not running")
        namespaces = ["--mount", "--uts", "--ipc", "--net", "--pid"]
        return subprocess.run(
            ["nsenter", "--target", str(init), *namespaces, "sh", "-ec", script],
            env=_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def file(self, name, path):
        """Return where a running machine's path is on this machine, until its next boot.

        If the path itself is a link, read it with `readlink`: from here, it may lead elsewhere.
        """
        folder, last = os.path.split(os.path.join("/", path))
        folder = self.sh(name, f"realpath -m {shlex.quote(folder)}").strip()
        return Path(f"/proc/{self.hosts[name].init()}/root{folder}", last)

    def log_in_as(self, user):
        """Make a user who may sudo on every machine, and have `ssh_config` log in as that one."""
        allow = f"echo '{user} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{user}"
        for name in self.hosts:
            self.sh(name, f"useradd --create-home {user}; {allow}")
        self.ssh_config.write_text(self.ssh_config.read_text().replace("User root", f"User {user}"))

    def boot_id(self, name):
        """Return the id of a machine's present boot."""
        return self.sh(name, "cat /proc/sys/kernel/random/boot_id").strip()

    def logins(self, name):
        """Return how many logins by key a machine has accepted."""
        return self.sh(name, "journalctl --sync; journalctl -t sshd").count("Accepted publickey")

    def processes(self, name):
        """Return a line for each live process of a machine."""
        return self.sh(name, "ps -e -o stat=,args= | awk '$1 !~ /Z/'")

    def on_network(self):
        """Return a context in which this thread is on the machines' network, at `gateway`.

        Sockets, threads and processes that are made in it stay on that network.
        """
        return inside(self.network)

    def serve(self, folder):
        """Serve a folder over HTTP to the machines, and return its URL, with no final slash."""
        handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        with self.on_network():
            server = _FileServer((GATEWAY, 0), handler)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self._closing.callback(server.server_close)
        self._closing.callback(server.shutdown)
        return f"http://{GATEWAY}:{server.server_address[1]}"

    def close(self):
        """Stop all machines and servers, and remove their files."""
        self._closing.close()


class _FileServer(socketserver.ThreadingTCPServer):
    """Unlike `http.server`'s own, it does not look up its name."""

    daemon_threads = True
