"""One stand-in: its namespaces, its process 1, and the files that tell it from this machine."""

import contextlib
import functools
import itertools
import os
import shutil
import signal
import socket
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from formup._rehearsal import linux, network
from formup._rehearsal.disk import OverlayDisk

PROGRAMS = "/run/formup/bin"
HOME = "/root"

_NAMESPACES = linux.NEW_MOUNTS | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_NETWORK | linux.NEW_PIDS
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_LINKS = {
    "fd": "/proc/self/fd",
    "ptmx": "pts/ptmx",
    **{name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))},
}
# The kernel lets user 0 write to these in any namespace, and they act on the whole machine.
_OF_THE_KERNEL = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")
_OURS = "# formup"
_cables = (f"cable{number}" for number in itertools.count())


def python() -> str:
    """Return the Python for stand-ins: the system's, as other users may not read formup's own."""
    return shutil.which("python3", path="/usr/bin:/bin:/usr/local/bin") or sys.executable


class StandIn:
    """A machine made of namespaces, with its own name, addresses and disk. It boots when made."""

    def __init__(
        self, name: str, addresses: list[str], disk: OverlayDisk, *, has_sudo: bool
    ) -> None:
        self.name = name
        self.addresses = addresses
        self.disk = disk
        self._programs = ("reboot",) if has_sudo else ("reboot", "sudo")
        self._holder: linux.Child | None = None
        self._pid = 0
        self._inside(self._make_own)

    def pid(self) -> int:
        """Return the id of its process 1. One that has ended, as on a reboot, is started again."""
        unreaped = os.WEXITED | os.WNOHANG | os.WNOWAIT
        if self._holder and os.waitid(os.P_PID, self._holder.pid, unreaped):
            self._holder.wait()
            self._holder = None
        if self._holder is None:
            self._boot()
        return self._pid

    def halt(self) -> None:
        """End every process of the stand-in, and wait for that."""
        if self._holder:
            os.kill(self._holder.pid, signal.SIGTERM)
            self._holder.wait()
            self._holder = None

    def catch_up(self) -> None:
        """Have it see this machine's files as they are now."""
        if self._holder:
            self.disk.catch_up(f"/proc/{self._pid}/root")

    def set_name_resolution(self, hosts: dict[str, list[str]], resolver: str) -> None:
        """Write its /etc/hosts and /etc/resolv.conf. `hosts` has the names of each address."""
        names = {name for listed in hosts.values() for name in listed}
        ours = [f"{address} {' '.join(listed)} {_OURS}" for address, listed in hosts.items()]

        def write() -> None:
            lines = []
            with contextlib.suppress(FileNotFoundError):
                lines = Path("/etc/hosts").read_text(errors="surrogateescape").splitlines()
            kept = [x for x in lines if not x.endswith(_OURS) and names.isdisjoint(x.split())]
            _replace("/etc/hosts", "\n".join([*ours, *kept]))
            _replace("/etc/resolv.conf", f"nameserver {resolver}")

        self._inside(write)

    def _make_own(self) -> None:
        """Give this machine's files a new name and id, and none of root's journals."""
        _replace("/etc/hostname", self.name)
        _replace("/etc/machine-id", uuid.uuid4().hex)
        os.makedirs(HOME, 0o700, exist_ok=True)
        shutil.rmtree(f"{HOME}/.formup", ignore_errors=True)

    def _inside(self, work: Callable[[], None]) -> None:
        """Do some work under the stand-in's root, so that no link of a script's leads out."""
        root = f"/proc/{self.pid()}/root"

        def enter(_: object) -> None:
            os.chroot(root)
            work()

        linux.Child(enter).finish()

    def _boot(self) -> None:
        gate, opener = os.pipe()
        self._holder = holder = linux.Child(functools.partial(self._hold, gate, opener))
        try:
            self._pid = int(holder.hear())
            network.plug(next(_cables), self._pid, self.addresses)
            os.write(opener, b"x")
            holder.hear()
        except OSError:
            self.halt()
            raise
        finally:
            os.close(gate)
            os.close(opener)

    def _hold(self, gate: int, opener: int, say: Callable[[str], None]) -> None:
        """Be the parent of process 1. Whoever makes a namespace of processes stays outside it."""
        linux.die_with_parent()
        os.close(opener)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        linux.unshare(_NAMESPACES)
        init = linux.Child(functools.partial(self._init, gate))
        try:
            say(str(init.pid))
            say(init.hear())
            signal.sigwait([signal.SIGTERM, signal.SIGCHLD])
        finally:
            os.kill(init.pid, signal.SIGKILL)
            init.wait()

    def _init(self, gate: int, say: Callable[[str], None]) -> None:
        """Be process 1: mount all, set up the network once the cable is there, and reap orphans."""
        linux.die_with_parent()
        socket.sethostname(self.name[:64])
        self.disk.mount()
        root = self.disk.root
        self._mount_run(f"{root}/run")
        _mount_devices(f"{root}/dev")
        _mount_kernel(root)
        os.read(gate, 1)
        network.configure(self.addresses, f"{root}/proc")
        linux.change_root(root)
        say("up")
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
        signal.sigwait([signal.SIGTERM])
        os._exit(0)

    def _mount_run(self, run: str) -> None:
        linux.mount("tmpfs", run, "mode=755")
        os.mkdir(f"{run}/lock")
        os.chmod(f"{run}/lock", 0o1777)
        os.makedirs(folder := self.disk.root + PROGRAMS)
        for name in self._programs:
            text = (Path(__file__).parent / f"programs/{name}.py").read_text()
            Path(folder, name).write_text(f"#!{python()} -IS\n{text}")
            Path(folder, name).chmod(0o755)
        Path(f"{run}/formup/boot_id").write_text(f"{uuid.uuid4()}\n")


def _mount_devices(dev: str) -> None:
    linux.mount("tmpfs", dev, "mode=755")
    for name in _DEVICES:
        Path(dev, name).touch()
        linux.bind(f"/dev/{name}", f"{dev}/{name}")
    for name, target in _LINKS.items():
        os.symlink(target, f"{dev}/{name}")
    for name, kind, options in (("shm", "tmpfs", ""), ("pts", "devpts", "ptmxmode=666,mode=620")):
        os.mkdir(f"{dev}/{name}")
        linux.mount(kind, f"{dev}/{name}", options)


def _mount_kernel(root: str) -> None:
    """Mount /proc and /sys, with the kernel's settings read-only but for the stand-in's network."""
    proc = f"{root}/proc"
    linux.mount("proc", proc, flags=linux.HARMLESS)
    os.mkdir(own := f"{root}/run/formup/net")
    linux.bind(f"{proc}/sys/net", own)
    for name in _OF_THE_KERNEL:
        if os.path.exists(path := f"{proc}/{name}"):
            linux.bind(path, path)
            linux.make_read_only(path)
    linux.bind(own, f"{proc}/sys/net")
    linux.bind(f"{root}/run/formup/boot_id", f"{proc}/sys/kernel/random/boot_id")
    with contextlib.suppress(OSError):
        linux.mount("sysfs", f"{root}/sys", flags=linux.HARMLESS | linux.READ_ONLY)


def _replace(path: str, text: str) -> None:
    Path(path).unlink(missing_ok=True)
    Path(path).write_text(f"{text}\n", errors="surrogateescape")
