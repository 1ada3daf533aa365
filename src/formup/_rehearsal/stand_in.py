"""One stand-in: its namespaces, its process 1, and the files that tell it from this machine."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import shutil
import signal
import socket
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from formup._rehearsal import init, linux, name_files, network, substitutes
from formup._rehearsal.cgroups import Cgroups
from formup._rehearsal.disk import OverlayDisk
from formup._rehearsal.units import OwnServices

HOME = "/root"

_NAMESPACES = linux.NEW_MOUNTS | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_NETWORK | linux.NEW_PIDS
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_LINKS = {
    "kmsg": "null",  # The kubelet ends unless it can open the kernel's log.
    "fd": "/proc/self/fd",
    "ptmx": "pts/ptmx",
    **{name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))},
}
# The kernel lets user 0 write to these in any namespace, and they act on the whole machine.
_OF_THE_KERNEL = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi")
# The kubelet ends unless it can set these, so a stand-in has copies of them, which have no effect.
_COPIED_SETTINGS = ("vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops")
_cables = (f"cable{number}" for number in itertools.count())
_cgroups = (f"stand-in{number}" for number in itertools.count())
_USUAL_CAUSES = (
    "it has ended at once, as it does if it is too old for cgroup v2,"
    " or if fs.inotify.max_user_instances is too low for so many"
)


class Fittings(NamedTuple):
    """What the supervisor gives a stand-in to run with, beside its disk."""

    cgroups: Cgroups
    own_services: OwnServices | None  # this machine's, unless the stand-in is made from an image
    is_real_root: bool


class StandIn:
    """A machine made of namespaces, with its own name, addresses and disk. It starts when made."""

    def __init__(
        self, name: str, addresses: list[str], disk: OverlayDisk, fittings: Fittings
    ) -> None:
        self.name = name
        self.addresses = addresses
        self.disk = disk
        self.has_image = fittings.own_services is None
        self._fittings = fittings
        self._cgroup = next(_cgroups)
        self._holder: linux.Child | None = None
        self._pid = 0
        self._is_woken = False
        self._start()
        self._inside(self._make_own)
        self._resolver = "127.0.0.1"
        self._inherited_hosts: list[str] = self._inside(lambda: name_files.make_own(self._resolver))

    def pid(self) -> int:
        """Return the id of its process 1. One that has ended, as on a reboot, is started again."""
        if self.has_ended():
            self.halt()
        if self._holder is None:
            had_systemd = bool(self.cgroups())
            self._start()
            if had_systemd or self.has_image:
                self.wake()
        return self._pid

    def has_ended(self) -> bool:
        """Return whether process 1 has ended by itself, or systemd has stopped all its units.

        systemd would then wait for a long time for processes that are not its children.
        """
        with contextlib.suppress(OSError):
            if (
                self._holder
                and Path(f"/proc/{self._pid}/comm").read_bytes() == b"systemd-shutdow\n"
            ):
                return True
        unreaped = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return bool(self._holder and os.waitid(os.P_PID, self._holder.pid, unreaped))

    def wake(self) -> None:
        """Have it boot systemd, if it can. This does not wait."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
            link.connect(self._path(init.MANAGER))
            self._is_woken = True

    def await_boot(self) -> None:
        """Wait until the systemd that `wake` has asked for has booted. Raises OSError."""
        if not self._is_woken:
            return
        why = ""
        with contextlib.suppress(OSError), open(self._path(init.BOOTING)) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            why = lock.read()
        if why or not os.path.exists(self._path(init.BOOTING)):
            raise OSError(f"systemd has not booted on {self.name}: {why or _USUAL_CAUSES}")

    def boot_lock(self) -> str | None:
        """Return the file that is locked until its systemd has booted, if that has been woken."""
        return self._path(init.BOOTING) if self._is_woken else None

    def cgroups(self) -> list[str]:
        """Return the cgroups for whoever enters it, or none while its systemd is not woken."""
        return self._fittings.cgroups.of_process_1(self._cgroup, is_due=self._is_woken)

    def lacks_cgroup(self) -> bool:
        """Return whether it has a systemd that cannot be booted."""
        return os.path.exists(self._path(f"{substitutes.FOLDER}/systemctl"))

    def halt(self) -> None:
        """End every process of the stand-in, and wait for that."""
        if self._holder:
            os.kill(self._holder.pid, signal.SIGTERM)
            self._holder.wait()
            self._holder = None

    def catch_up(self) -> None:
        """Have it see this machine's files as they are now."""
        if self._holder and not self.has_image:
            self.disk.catch_up(self._path(""))

    def set_name_resolution(self, hosts: dict[str, list[str]], resolver: str) -> None:
        """Write its /etc/hosts and /etc/resolv.conf. `hosts` has the names of each address."""
        dropped = name_files.misleading(self._inherited_hosts, hosts)

        def write() -> None:
            name_files.set_hosts(hosts, dropped)
            name_files.change_resolver(self._resolver, resolver)

        self._inside(write)
        self._inherited_hosts = [line for line in self._inherited_hosts if line not in dropped]
        self._resolver = resolver

    def _make_own(self) -> None:
        """Give it a new name and id, and none of root's journals or this machine's services."""
        os.makedirs("/etc", exist_ok=True)
        _replace("/etc/hostname", self.name)
        _replace("/etc/machine-id", uuid.uuid4().hex)
        os.makedirs(HOME, 0o700, exist_ok=True)
        shutil.rmtree(f"{HOME}/.formup", ignore_errors=True)
        if self._fittings.own_services:
            self._fittings.own_services.disable()

    def _path(self, inside: str) -> str:
        return f"/proc/{self._pid}/root{inside}"

    def _inside(self, work: Callable[[], object]) -> Any:
        """Do some work under the stand-in's root, so that no link of a script's leads out.

        Return its result, which travels as JSON.
        """
        root = f"/proc/{self.pid()}/root"

        def enter(say: Callable[[str], None]) -> None:
            os.chroot(root)
            say(json.dumps(work()))

        child = linux.Child(enter)
        try:
            return json.loads(child.hear())
        finally:
            child.wait()

    def _start(self) -> None:
        """Make its namespaces and its process 1."""
        self._is_woken = False
        cgroups = [] if self._fittings.cgroups.lack else self._fittings.cgroups.renew(self._cgroup)
        gate, opener = os.pipe()
        self._holder = holder = linux.Child(functools.partial(self._hold, gate, opener, cgroups))
        try:
            self._pid = int(holder.hear())
            network.plug(next(_cables), self._pid, self.addresses)
            os.write(opener, b"x")
            holder.hear()
        except OSError:
            self.halt()
            raise
        finally:
            for fd in (gate, opener, *cgroups):
                os.close(fd)

    def _hold(self, gate: int, opener: int, cgroups: list[int], say: Callable[[str], None]) -> None:
        """Be the parent of process 1. Whoever makes a namespace of processes stays outside it."""
        linux.die_with_parent()
        os.close(opener)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        linux.unshare(_NAMESPACES)
        first = linux.Child(functools.partial(self._init, gate, cgroups))
        try:
            say(str(first.pid))
            say(first.hear())
            signal.sigwait([signal.SIGTERM, signal.SIGCHLD])
        finally:
            os.kill(first.pid, signal.SIGKILL)
            first.wait()

    def _init(self, gate: int, cgroups: list[int], say: Callable[[str], None]) -> None:
        """Be process 1: mount all, and set up the network once the cable is there."""
        linux.die_with_parent()
        socket.sethostname(self.name[:64])
        self.disk.mount()
        root = self.disk.root
        for name in ("run", "dev", "proc", "sys"):  # An image may lack them.
            if os.path.islink(path := f"{root}/{name}"):
                os.unlink(path)
            os.makedirs(path, exist_ok=True)
        _mount_run(f"{root}/run")
        _mount_devices(f"{root}/dev")
        _mount_kernel(root)
        os.read(gate, 1)
        network.configure(self.addresses, f"{root}/proc")
        linux.change_root(root)
        if self._fittings.is_real_root:
            linux.lock_mounts()
        substitutes.install(
            has_image=self.has_image,
            is_real_root=self._fittings.is_real_root,
            lack=self._fittings.cgroups.lack,
        )
        process = init.Init(cgroups, self._fittings.own_services)
        say("up")
        process.run()


def _mount_run(run: str) -> None:
    linux.mount("tmpfs", run, "mode=755")
    os.mkdir(f"{run}/lock")
    os.chmod(f"{run}/lock", 0o1777)
    os.mkdir(f"{run}/formup")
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
    for name in _COPIED_SETTINGS:
        setting = Path(proc, "sys", name)
        (copy := Path(root, "run/formup", setting.name)).write_bytes(setting.read_bytes())
        linux.bind(str(copy), str(setting))
    with contextlib.suppress(OSError):
        linux.mount("sysfs", f"{root}/sys", flags=linux.HARMLESS | linux.READ_ONLY)


def _replace(path: str, text: str) -> None:
    Path(path).unlink(missing_ok=True)
    Path(path).write_text(f"{text}\n", errors="surrogateescape")
