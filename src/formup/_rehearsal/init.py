"""A stand-in's process 1. It only reaps orphans until systemd is asked for, and then becomes it.

Until then it listens on systemd's sockets. Whoever connects first is kept waiting through the boot,
and is then relayed to the real socket. So a rehearsal pays for systemd only if it uses it.
"""

import array  # noqa: F401 - `socket` imports it late, when Python's files are out of reach.
import fcntl
import os
import signal
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from formup._rehearsal import linux, units

MANAGER = "/run/systemd/private"
# Process 1 holds a lock on this file until the boot is over, and writes there why it has failed.
BOOTING = "/run/formup/booting"
ASLEEP = "/run/formup/asleep"  # It exists until the boot begins. The `reboot` hook knows it too.

_BUS = "/run/dbus/system_bus_socket"
_NOTIFY = "/run/formup/notify"
_PROGRAMS = ("/usr/lib/systemd/systemd", "/lib/systemd/systemd")
# A unit may hang in the boot, and a real machine takes logins meanwhile.
_BOOT_SECONDS = 10


def systemd() -> str | None:
    """Return the path of systemd, if it is installed."""
    return next(filter(os.path.exists, _PROGRAMS), None)


class Init:
    """Process 1, from the moment at which the stand-in's root is its root."""

    def __init__(self, cgroups: list[int], own_services: units.OwnServices | None) -> None:
        """Listen, if there is a systemd to boot and there are `cgroups` for it to join."""
        self._cgroups = cgroups
        self._own_services = own_services
        self._listeners: dict[socket.socket, str] = {}
        self._lock = -1
        Path(ASLEEP).touch()
        if cgroups and systemd():
            self._lock = os.open(BOOTING, os.O_WRONLY | os.O_CREAT, 0o644)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            # Programs tell by these two that systemd runs.
            os.makedirs("/run/systemd/system")
            Path("/proc/self/comm").write_text("systemd")
            self._listen(MANAGER, 0o700)
            self._listen(_BUS, 0o666)

    def run(self) -> NoReturn:
        """Wait for SIGTERM, which ends the stand-in, or for somebody who wants systemd."""
        linux.close_all_but(self._lock, *self._cgroups, *map(socket.socket.fileno, self._listeners))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        linux.readable(list(self._listeners))
        try:
            self._boot()
        except OSError as error:
            os.write(self._lock, os.fsencode(linux.reason(error)))
        os._exit(0)

    def _listen(self, path: str, mode: int) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        os.chmod(path, mode)
        listener.listen(socket.SOMAXCONN)
        self._listeners[listener] = path

    def _boot(self) -> None:
        """Become systemd, as its container interface asks."""
        os.unlink(ASLEEP)
        units.mask_unfit()
        if self._own_services:
            self._own_services.mask()
        notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        notify.bind(_NOTIFY)
        _detach(lambda: self._attend(notify))
        for fd in self._cgroups:
            os.write(fd, b"0")
        linux.unshare(linux.NEW_CGROUPS)
        linux.mount("cgroup2", "/sys/fs/cgroup", flags=linux.HARMLESS)
        linux.make_shared("/")
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        program = systemd() or _PROGRAMS[0]
        env = {"container": "other", "NOTIFY_SOCKET": _NOTIFY}
        os.execve(program, [program, "--unit=multi-user.target"], env)

    def _attend(self, notify: socket.socket) -> None:
        """Wait for the end of the boot, and pass on the connections that have come too early."""
        deadline = time.monotonic() + _BOOT_SECONDS
        while linux.readable([notify], deadline - time.monotonic()):
            if b"READY=1" in notify.recv(4096).splitlines():
                break
        for fd in (self._lock, *self._cgroups):
            os.close(fd)
        notify.close()
        early = []
        for listener, path in self._listeners.items():
            while linux.readable([listener], 0):
                early.append((listener.accept()[0], path))
            listener.close()
        while early:
            _detach(lambda: _relay(*early[-1]))
            early.pop()[0].close()


def _detach(work: Callable[[], None]) -> None:
    """Do some work in a fork that nobody waits for."""
    if not os.fork():
        try:
            work()
        finally:
            os._exit(0)


def _relay(client: socket.socket, path: str) -> None:
    """Carry bytes and descriptors between a client and a socket, as the client's user."""
    if not client.recv(1, socket.MSG_PEEK):  # It has only asked for the boot.
        return
    credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    _, user, group = struct.unpack("iII", credentials)
    os.setgid(group)
    os.setuid(user)
    with client, socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        other = {client: server, server: client}
        while True:
            for source in linux.readable(list(other)):
                data, fds, _, _ = socket.recv_fds(source, 1 << 16, 253)
                if not data:
                    return
                sent = socket.send_fds(other[source], [data], fds) if fds else 0
                other[source].sendall(data[sent:])
                for fd in fds:
                    os.close(fd)
