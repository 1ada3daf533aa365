"""Real OpenSSH hosts for one test."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import fleet
from tests.support.needs import need, need_programs

REMOTE = 'name: test\nroles:\n  app: {nodes: ["node[1:%d]"]}\n'
# Each pytest worker has a port of its own, so that two never race for the same addresses.
PORT = 2300 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])


def need_fleet():
    """Skip the test unless this machine can start hosts in namespaces."""
    need(os.geteuid() == 0, "root, to start OpenSSH hosts in namespaces")
    need_programs("sshd", "ssh", "unshare")
    probe = subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"], check=False)
    need(probe.returncode == 0, "the right to make namespaces")


@contextlib.contextmanager
def inside(network):
    """Put this thread, and what it starts meanwhile, in a network namespace."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as outer, open(network) as inner:
        assert setns(inner.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(outer.fileno(), 0) == 0


class Hosts:
    """Running hosts named node1 and so on. With `isolated`, their network has no route out."""

    def __init__(self, count, isolated=False):
        need_fleet()
        self.path = Path(tempfile.mkdtemp(prefix="fleet", dir="/tmp"))
        self.path.chmod(0o755)
        fleet.up(self.path, count, PORT, isolated=isolated)
        self.hosts = {host.name: host for host in fleet.load(self.path)}
        self.ssh_config = self.path / "ssh_config"
        self.shared = self.path / "shared"
        self.head = REMOTE % count
        # The default key exchange would take most of the suite's time.
        self.configure_ssh("KexAlgorithms curve25519-sha256\n")

    def configure_ssh(self, text):
        """Put settings in front, where they win."""
        self.ssh_config.write_text(f"{text}Host *\n{self.ssh_config.read_text()}")

    def ssh_settings(self, name):
        """Return the lines of the SSH config that lead to a host, to put under another name."""
        rest = self.ssh_config.read_text().partition(f"Host {name}\n")[2]
        return rest.partition("\n\n")[0] + "\n"

    def file(self, name, path):
        """Return where a host's path is on this machine."""
        return Path(self.hosts[name].state, path.lstrip("/"))

    def sh(self, name, script):
        """Run as root inside a host, without going through its sshd."""
        command = [
            "nsenter",
            "--target",
            str(self.sshd(name)),
            "--mount",
            "--pid",
            "--uts",
            "--net",
        ]
        result = subprocess.run(
            [*command, "sh", "-ec", script], capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def sshd(self, name):
        """Return the process id of a host's sshd."""
        return fleet.children(self.hosts[name].pid)[0]

    def logins(self, name):
        """Return how many logins by key a host has accepted."""
        return self.file(name, "sshd.log").read_text().count("Accepted publickey")

    def processes(self, name):
        """Return a line for each live process of a host."""
        return self.sh(name, "ps -e -o stat=,args= | awk '$1 !~ /Z/'")

    def stop(self, name):
        """End all of a host's processes. Its disk stays."""
        fleet.stop([self.hosts[name]])

    def boot(self, name):
        """Start a host anew, and wait until it takes logins."""
        self.stop(name)
        host = self.hosts[name]
        self.hosts[name] = fleet.launch(Path(host.state), host.address, host.port)
        fleet.wait_until_listening([self.hosts[name]])

    def rebuild(self, name):
        """Boot a host with a fresh disk, under its old name, address and host key."""
        self.wipe(name)
        self.boot(name)

    def wipe(self, name):
        """Stop a host, and empty root's home, /srv and /var/tmp."""
        self.stop(name)
        for path in ("root", "srv", "var/tmp"):
            for entry in self.file(name, path).iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def configure_sshd(self, name, old, new):
        """Replace a text in a host's sshd_config, and boot it."""
        self.stop(name)
        config = self.file(name, "etc/fleet/sshd_config")
        assert old in config.read_text()
        config.write_text(config.read_text().replace(old, new))
        self.boot(name)

    def add_user(self, name, user, shell="/bin/sh", password="unused"):
        """Make a user with a home in /srv, whom sshd lets in."""
        self.configure_sshd(name, "AllowUsers root", f"AllowUsers root {user}")
        self.sh(
            name,
            f"useradd --no-log-init --create-home --base-dir /srv --shell {shell} {user}\n"
            f"echo {user}:{password} | chpasswd; chmod 700 /srv/{user}",
        )

    def close(self):
        """Stop all hosts, and remove their files."""
        fleet.stop(list(self.hosts.values()))
        fleet.end_isolation(self.path)
        shutil.rmtree(self.path)
