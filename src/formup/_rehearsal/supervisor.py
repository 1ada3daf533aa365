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
import socket
import sys

from formup._rehearsal import addresses, linux, network, users
from formup._rehearsal.base import BaseLayer
from formup._rehearsal.disk import OverlayDisk
from formup._rehearsal.stand_in import StandIn

SOCKET = "keeper"
MAX_STAND_INS = 250

_LOOK_SECONDS = 1


class Supervisor:
    def __init__(self, holder: int) -> None:
        self._holder = [os.pidfd_open(holder)]
        self._has_sudo = os.geteuid() == 0 and shutil.which("sudo") is not None
        self._base = BaseLayer()
        self._machines: dict[str, StandIn] = {}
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
        linux.make_read_only("/")
        linux.mount("tmpfs", self._scratch, "mode=755")
        os.umask(0o022)
        self._base.lay(f"{self._scratch}/base")
        self._listener.listen(socket.SOMAXCONN)

    def serve(self) -> None:
        own = self._listener.fileno()
        while True:
            ready = select.select([own, *self._holder], [], [], _LOOK_SECONDS)[0]
            if not ready and os.path.isdir(self._project):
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

    def pid(self) -> int:
        return os.getpid()

    def hold(self, pid: int | None, project: str = "/") -> None:
        """End with that process, or when the project's folder is gone, or when told to."""
        for fd in self._holder:
            os.close(fd)
        self._holder = [os.pidfd_open(pid)] if pid else []
        self._project = project

    def assign(
        self, nodes: dict[str, str], wanted: list[str], is_online: bool
    ) -> dict[str, list[str]]:
        """Take each node's address, and return those of its stand-in.

        The wanted ones are made now, and others when they are asked for. Those of an earlier cast
        stay, for their teardowns, unless another takes their address.
        """
        claimed = set(nodes.values())
        network.fence(filter(addresses.is_routed, claimed))
        for name, address in list(self._given.items()):
            if nodes.get(name) != address and (name in nodes or address in claimed):
                del self._given[name], self._addresses[name]
                if machine := self._machines.pop(name, None):
                    machine.halt()
        self._latest = nodes or self._latest
        self._give_addresses(nodes)
        self._introduce(addresses.RESOLVER if is_online else "127.0.0.1")
        for machine in self._machines.values():
            machine.catch_up()
            machine.disk.mark()
        for name in wanted:
            self._machine(name)
        return self._addresses

    def nodes(self) -> dict[str, str]:
        """The names and addresses of the latest cast that had any."""
        return self._latest

    def made(self) -> list[str]:
        return list(self._machines)

    def enter(self, name: str) -> int | None:
        """The stand-in's process 1."""
        if name not in self._given:
            return None
        machine = self._machine(name)
        machine.catch_up()
        return machine.pid()

    def changes(self) -> dict[str, dict[str, str]]:
        return {name: machine.disk.changes() for name, machine in self._machines.items()}

    def end(self) -> None:
        self._listener.close()
        for machine in self._machines.values():
            machine.halt()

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

    def _machine(self, name: str) -> StandIn:
        if name not in self._machines:
            if len(self._machines) >= MAX_STAND_INS:
                raise OSError(f"a rehearsal has at most {MAX_STAND_INS} stand-ins, and all are up")
            folder = f"{self._scratch}/{next(self._numbers)}"
            disk = OverlayDisk(self._base, f"{self._scratch}/base", folder)
            machine = StandIn(name, self._addresses[name], disk, has_sudo=self._has_sudo)
            self._machines[name] = machine
            machine.introduce(self._hosts, self._resolver)
            disk.mark()
        return self._machines[name]

    def _introduce(self, resolver: str) -> None:
        """Also the nodes that have no stand-in, whose names DNS would lead to the real ones."""
        hosts = {}
        for name, own in self._addresses.items():
            names = dict.fromkeys((name, self._given[name]))
            hosts[own[0]] = [
                each for each in names if each != "localhost" and not addresses.is_ip(each)
            ]
        hosts = {address: names for address, names in hosts.items() if names}
        if (hosts, resolver) != (self._hosts, self._resolver):
            for machine in self._machines.values():
                machine.introduce(hosts, resolver)
            self._hosts, self._resolver = hosts, resolver


def main(holder: int) -> None:
    if os.fork():
        os._exit(0)
    try:
        keeper = Supervisor(holder)
    except OSError as error:
        sys.exit(linux.reason(error))
    for fd in (1, 2):
        os.dup2(0, fd)
    keeper.serve()


if __name__ == "__main__":
    main(int(sys.argv[1]))
