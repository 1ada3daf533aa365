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

from formup._standins import addresses, linux, network, users
from formup._standins.base import Base
from formup._standins.disk import Disk
from formup._standins.machine import Machine

SOCKET = "keeper"


class Keeper:
    def __init__(self, holder: int) -> None:
        self._holder = [os.pidfd_open(holder)]
        self._has_sudo = os.geteuid() == 0 and shutil.which("sudo") is not None
        self._base = Base()
        self._machines: dict[str, Machine] = {}
        self._given: dict[str, str] = {}  # each node's address, as the stack has it
        self._introduced: object = None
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
        while select.select([own, *self._holder], [], [])[0] == [own]:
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

    def hold(self, pid: int | None) -> None:
        """End with that process, or with None only when told to."""
        for fd in self._holder:
            os.close(fd)
        self._holder = [os.pidfd_open(pid)] if pid else []

    def cast(self, nodes: dict[str, str], is_online: bool) -> dict[str, list[str]]:
        """Have a stand-in for each of these names and addresses. Return the addresses they have.

        Those of an earlier cast stay, for their teardowns, unless another takes their address.
        """
        claimed = set(nodes.values())
        for name, address in list(self._given.items()):
            if nodes.get(name) != address and (name in nodes or address in claimed):
                self._machines.pop(name).halt()
                del self._given[name]
        for name, address in nodes.items():
            if name not in self._machines:
                self._machines[name] = self._make(name, address, claimed)
                self._given[name] = address
        self._introduce(addresses.RESOLVER if is_online else "127.0.0.1")
        for machine in self._machines.values():
            machine.disk.mark()
        return {name: machine.addresses for name, machine in self._machines.items()}

    def pids(self, name: str | None) -> dict[str, int]:
        return {n: m.pid() for n, m in self._machines.items() if name in (n, None)}

    def changes(self) -> dict[str, dict[str, str]]:
        return {name: machine.disk.changes() for name, machine in self._machines.items()}

    def end(self) -> None:
        self._listener.close()
        for machine in self._machines.values():
            machine.halt()

    def _make(self, name: str, address: str, claimed: set[str]) -> Machine:
        taken = {each for machine in self._machines.values() for each in machine.addresses}
        own = [address] if addresses.is_own(address) and address not in taken else []
        if not own or ":" in address:
            own.append(addresses.made_up(name, taken | claimed))
        if ":" not in own[0] and any(":" in each for each in claimed):
            own.append(addresses.as_ipv6(own[0]))
        folder = f"{self._scratch}/{next(self._numbers)}"
        disk = Disk(self._base, f"{self._scratch}/base", folder)
        return Machine(name, own, disk, has_sudo=self._has_sudo)

    def _introduce(self, resolver: str) -> None:
        hosts = {}
        for name, machine in self._machines.items():
            names = dict.fromkeys((name, self._given[name]))
            hosts[machine.addresses[0]] = [
                each for each in names if each != "localhost" and not addresses.is_ip(each)
            ]
        hosts = {address: names for address, names in hosts.items() if names}
        if (wanted := (hosts, resolver, list(self._machines.values()))) != self._introduced:
            for machine in self._machines.values():
                machine.introduce(hosts, resolver)
            self._introduced = wanted


def main(holder: int) -> None:
    if os.fork():
        os._exit(0)
    try:
        keeper = Keeper(holder)
    except OSError as error:
        sys.exit(linux.reason(error))
    for fd in (1, 2):
        os.dup2(0, fd)
    keeper.serve()


if __name__ == "__main__":
    main(int(sys.argv[1]))
