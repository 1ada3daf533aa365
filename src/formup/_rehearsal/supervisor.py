"""The process that owns a rehearsal's stand-ins. They and their files end with it.

It starts in the rehearsal's folder, and says nothing unless it fails. Each connection to its socket
carries one line of JSON each way.
"""

import contextlib
import itertools
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
from collections.abc import Iterable

from formup._rehearsal import addresses, linux, network, users
from formup._rehearsal.base import BaseLayer
from formup._rehearsal.cgroups import Cgroups
from formup._rehearsal.disk import OverlayDisk
from formup._rehearsal.stand_in import Fittings, StandIn
from formup._rehearsal.units import OwnServices

SOCKET = "keeper"
MAX_STAND_INS = 250

_LOOK_SECONDS = 1
_BOOTS_AT_ONCE = 2 * (os.cpu_count() or 1)


class Supervisor:
    """Makes stand-ins when they are asked for, and ends with its holder, which is a process.

    Creating it moves this process into its namespaces. Its public methods after `serve` are the
    requests that a client can send.
    """

    def __init__(self, holder: int, cgroups: Cgroups) -> None:
        self._holder = [os.pidfd_open(holder)]
        self._fittings = Fittings(cgroups, OwnServices(), os.geteuid() == 0)
        self._roots: dict[str, str] = {}  # the folder of each image, by its key
        self._images: dict[str, str] = {}  # the key of each node's image, or "" for this machine
        self._override = ""
        self._base = BaseLayer()
        self._stand_ins: dict[str, StandIn] = {}
        self._given: dict[str, str] = {}  # each node's address, as the stack has it
        self._addresses: dict[str, list[str]] = {}  # and those of its stand-in, made or not
        self._latest: dict[str, str] = {}
        self._hosts: dict[str, list[str]] = {}
        self._resolver = ""
        self._project = "/"
        self._numbers = itertools.count()
        self._scratch = os.path.abspath("stage")
        os.makedirs(self._scratch, exist_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(SOCKET)
        users.enter()
        linux.unshare(linux.NEW_MOUNTS | linux.NEW_NETWORK)
        linux.make_private("/")
        network.make_router()
        self._announcements = network.Announcements()
        linux.make_read_only("/")
        linux.mount("tmpfs", self._scratch, "mode=755")
        os.umask(0o022)
        self._base.write(f"{self._scratch}/base")
        self._listener.listen(socket.SOMAXCONN)

    def serve(self) -> None:
        """Answer requests until it is told to end, or its holder or its project is gone."""
        own = self._listener.fileno()
        while True:
            ready = self._wait([own, *self._holder])
            if not ready and os.path.isdir(self._project):
                for stand_in in filter(StandIn.has_ended, self._stand_ins.values()):
                    with contextlib.suppress(OSError):  # Whoever enters it next is told.
                        stand_in.pid()
                continue
            if ready != [own]:
                return
            with contextlib.suppress(OSError, ValueError), self._listener.accept()[0] as peer:
                with peer.makefile("rb") as stream:
                    name, *arguments = json.loads(stream.readline())
                try:
                    answer = {"value": getattr(self, name)(*arguments)}
                except OSError as error:
                    answer = {"error": linux.reason(error)}
                peer.sendall(json.dumps(answer).encode() + b"\n")
                if name == "end":
                    return

    def _wait(self, fds: list[int]) -> list[int]:
        """Wait a while for some descriptors, and follow the stand-ins' announcements meanwhile."""
        until, network_fd = time.monotonic() + _LOOK_SECONDS, self._announcements.fileno()
        while (left := until - time.monotonic()) > 0:
            ready = select.select([network_fd, *fds], [], [], left)[0]
            if ready != [network_fd]:
                return [fd for fd in ready if fd != network_fd]
            with contextlib.suppress(OSError):
                self._announcements.take()
        return []

    def pid(self) -> int:
        """Return the id of this process, whose network namespace is the router."""
        return os.getpid()

    def hold(self, pid: int | None, project: str) -> None:
        """End with that process, or when the project's folder is gone, or when told to."""
        for fd in self._holder:
            os.close(fd)
        self._holder = [os.pidfd_open(pid)] if pid else []
        self._project = project

    def images(self) -> tuple[list[str], dict[str, str], str]:
        """Return the keys of the images it has, of each stand-in's, and of the last `--image`."""
        return list(self._roots), {n: self._images[n] for n in self._stand_ins}, self._override

    def inbox(self) -> str:
        """Return a path at which a client can put a file into this process's memory."""
        return f"/proc/{os.getpid()}/root{self._scratch}/inbox"

    def add_image(self, key: str, is_saved: bool) -> None:
        """Take the folder or the tar file at `key`, or what an engine has saved to the inbox."""
        root, inbox = key, f"{self._scratch}/inbox"
        with contextlib.ExitStack() as undo:
            if is_saved or not os.path.isdir(key):
                from formup._rehearsal.unpack import unpack

                root = f"{self._scratch}/{next(self._numbers)}"
                undo.callback(shutil.rmtree, root, ignore_errors=True)
                unpack(inbox if is_saved else key, root, is_layered=is_saved)
            if is_saved:
                os.unlink(inbox)
            if not any(os.path.lexists(f"{root}/{each}/sh") for each in ("bin", "usr/bin")):
                raise OSError("it has no /bin/sh")
            if any(mount.path.startswith(f"{root.rstrip('/')}/") for mount in linux.mounts()):
                raise OSError("something is mounted in it")
            undo.pop_all()
        self._roots[key] = root

    def choose_images(self, images: dict[str, str], override: str) -> None:
        """Take the key of the image for each node that has no stand-in yet, and of `--image`."""
        self._images |= images
        self._override = override

    def fence(self, nodes: Iterable[str]) -> None:
        """Make these addresses unreachable, unless a stand-in has them."""
        network.fence(filter(addresses.is_routed, nodes))

    def rename(self, old: str, new: str, address: str) -> None:
        """Hand a stand-in over to the node that it has been renamed to, which has this address."""
        if old in self._stand_ins and new not in self._given:
            self._stand_ins[new] = self._stand_ins.pop(old)
            self._images[new] = self._images.pop(old)
            self._addresses[new] = self._addresses.pop(old)
            earlier = self._given.pop(old)
            self._given[new] = earlier if addresses.is_ip(address) else address

    def lack(self) -> str:
        """Return why a stand-in from an image cannot boot its systemd, if that is so."""
        is_felt = any(s.has_image and s.lacks_cgroup() for s in self._stand_ins.values())
        return self._fittings.cgroups.lack if is_felt else ""

    def assign(
        self, nodes: dict[str, str], wanted: list[str], is_online: bool
    ) -> dict[str, list[str]]:
        """Take each node's address, and return those of its stand-in.

        The wanted ones are made now, and others when they are asked for. Those of an earlier
        rehearsal stay, for their teardowns, unless another takes their address.
        """
        claimed = set(nodes.values())
        self.fence(claimed)
        for name, address in list(self._given.items()):
            if nodes.get(name) != address and (name in nodes or address in claimed):
                del self._given[name], self._addresses[name]
                if stand_in := self._stand_ins.pop(name, None):
                    stand_in.halt()
        self._latest = nodes or self._latest
        self._give_addresses(nodes)
        self._publish_names(addresses.RESOLVER if is_online else "127.0.0.1")
        for stand_in in self._stand_ins.values():
            stand_in.catch_up()
            stand_in.disk.mark()
        missing = [name for name in wanted if name not in self._stand_ins]
        for first in range(0, len(missing), _BOOTS_AT_ONCE):
            self._make(missing[first : first + _BOOTS_AT_ONCE])
        return self._addresses

    def nodes(self) -> dict[str, str]:
        """Return the names and addresses of the latest `assign` that had any."""
        return self._latest

    def made(self) -> list[str]:
        """Return the nodes whose stand-ins have been made."""
        return list(self._stand_ins)

    def enter(self, name: str) -> dict[str, object] | None:
        """Return how to enter a node's stand-in, made if need be, or None for no such node."""
        if name not in self._given:
            return None
        if name not in self._stand_ins:
            self._make([name])
        stand_in = self._stand_ins[name]
        stand_in.catch_up()
        return {
            "pid": stand_in.pid(),
            "has_image": stand_in.has_image,
            "boot_lock": stand_in.boot_lock(),
            "cgroups": stand_in.cgroups(),
        }

    def changes(self) -> dict[str, dict[str, str]]:
        """Return, for each stand-in, what has become of each path since the last `assign`."""
        return {name: stand_in.disk.changes() for name, stand_in in self._stand_ins.items()}

    def end(self) -> None:
        """Stop listening, halt all stand-ins, and remove their cgroups."""
        self._listener.close()
        for stand_in in self._stand_ins.values():
            stand_in.halt()
        self._fittings.cgroups.remove()

    def _give_addresses(self, nodes: dict[str, str]) -> None:
        taken = {each for own in self._addresses.values() for each in own}
        avoided = taken | set(nodes.values())
        has_six = any(":" in address for address in nodes.values())
        for name, address in nodes.items():
            if name in self._given:
                continue
            own = [address] if addresses.is_own(address) and address not in taken else []
            if not own or ":" in address:
                own.append(addresses.made_up(name, avoided))
            if ":" not in own[0] and has_six:
                own.append(addresses.as_ipv6(own[0]))
            self._given[name], self._addresses[name] = address, own
            taken.update(own)
            avoided.update(own)

    def _make(self, names: list[str]) -> None:
        """Make these nodes' stand-ins. Those from images boot side by side."""
        for name in names:
            if len(self._stand_ins) >= MAX_STAND_INS:
                raise OSError(f"a rehearsal has at most {MAX_STAND_INS} stand-ins, and all are up")
            folder, fittings = f"{self._scratch}/{next(self._numbers)}", self._fittings
            if image := self._images.setdefault(name, ""):
                disk = OverlayDisk(self._roots[image], None, folder)
                fittings = fittings._replace(own_services=None)
            else:
                disk = OverlayDisk(f"{self._scratch}/base", self._base, folder)
            self._stand_ins[name] = stand_in = StandIn(name, self._addresses[name], disk, fittings)
            stand_in.set_name_resolution(self._hosts, self._resolver)
            if image:
                stand_in.wake()
        for name in names:
            self._stand_ins[name].await_boot()
            self._stand_ins[name].disk.mark()

    def _publish_names(self, resolver: str) -> None:
        """Tell every stand-in the names of all nodes, and which resolver to use.

        That includes nodes without a stand-in, whose names DNS would lead to the real ones.
        """
        hosts = {}
        for name, own in self._addresses.items():
            names = dict.fromkeys((name, self._given[name]))
            if listed := [n for n in names if n != "localhost" and not addresses.is_ip(n)]:
                hosts[own[0]] = listed
        if (hosts, resolver) != (self._hosts, self._resolver):
            for stand_in in self._stand_ins.values():
                stand_in.set_name_resolution(hosts, resolver)
            self._hosts, self._resolver = hosts, resolver


def main(holder: int) -> None:
    """Go into the background, and serve. The output is closed once the supervisor is ready."""
    if os.fork():
        os._exit(0)
    cgroups = Cgroups()
    try:
        supervisor = Supervisor(holder, cgroups)
    except OSError as error:
        cgroups.remove()
        sys.exit(linux.reason(error))
    # The client reads these to their end. The input is /dev/null, open for writing too.
    for fd in (1, 2):
        os.dup2(0, fd)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        supervisor.serve()
    finally:
        supervisor.end()


if __name__ == "__main__":
    main(int(sys.argv[1]))
