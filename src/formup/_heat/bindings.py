"""Which node each server resource stands for."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct

from formup._model.errors import InputError
from formup._model.names import is_host, natural
from formup._model.work import Node

MARK = "server "


class Host(Struct, frozen=True):
    node: Node
    roles: tuple[str, ...]
    user: str | None  # whom deployments become


# Gives a new host of this name, beside these.
HostFactory: TypeAlias = Callable[[str, Mapping[str, Host]], Host]


class BindingConflict(Exception):
    """A node was given away as free, and now turns out to be another server's own."""


class ServerBindings:
    def __init__(
        self, hosts: Mapping[str, Host], marks: Mapping[str, object], make: HostFactory | None
    ) -> None:
        self._listed = hosts
        self._make = make
        self._earlier = {
            name.removeprefix(MARK): node
            for name, node in marks.items()
            if name.startswith(MARK) and isinstance(node, str) and node in hosts
        }
        self._reserved: dict[str, str] = {}  # node to server; it outlasts `restart`
        self.restart()

    def restart(self) -> None:
        self.is_final = False
        self.hosts = dict(self._listed)
        self._taken: set[str] = set()
        self._bound: dict[str, str] = {}  # server to node
        self._free = sorted(self.hosts, key=lambda n: (n in self._earlier.values(), natural(n)))

    def bind(self, path: str, name: str | None) -> str:
        """Raises Claimed if the servers have to be bound anew, with what has been learnt."""
        if path in self._bound:
            return self._bound[path]
        for node in filter(None, (self._earlier.get(path), name)):
            if node not in self.hosts or self._reserved.setdefault(node, path) != path:
                continue
            if node not in self._taken:
                return self._take(node, path)
            if not self.is_final:
                raise BindingConflict
        free = [
            node for node in self._free if node not in self._taken and node not in self._reserved
        ]
        if not free:
            for wanted in (name or "", re.sub(r"[\W_]+", "-", path, flags=re.ASCII).strip("-")):
                if wanted not in self.hosts and self.provide(wanted):
                    return self._take(wanted, path)
            message = f"no node is left for the server {path}"
            otherwise = "" if self._make else ", or have stand-ins for them with --rehearse"
            raise InputError(message, f"list one for each server with --nodes{otherwise}")
        # A role that has the name of the server's group is surely meant for it.
        words = set(path.lower().split("/"))
        fitting = (node for node in free if words & set(map(str.lower, self.hosts[node].roles)))
        return self._take(next(fitting, free[0]), path)

    def provide(self, name: str) -> bool:
        """Return whether there is such a host, or now is."""
        if name not in self.hosts and self._make and is_host(name) and not self.is_final:
            self.hosts[name] = self._make(name, self.hosts)
        return name in self.hosts

    def _take(self, node: str, path: str) -> str:
        self._taken.add(node)
        self._bound[path] = node
        return node
