"""Decides which node each server resource stands for."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct

from formup._model.diagnostics import Command
from formup._model.errors import InputError
from formup._model.names import is_host, natural
from formup._model.work import Node

SERVER_MARK = "server "  # in the stack's metadata, before the path of a server
LIST_NODES = Command("to name the file that lists the nodes", ("--nodes", "FILE"))
_REHEARSE = Command("to have stand-ins for them", ("--rehearse",))


class Host(Struct, frozen=True):
    """A node as the Heat front end sees it: with its roles, and the user of its deployments."""

    node: Node
    roles: tuple[str, ...]
    user: str | None  # whom deployments become


# Gives a new host of this name, beside these.
HostFactory: TypeAlias = Callable[[str, Mapping[str, Host]], Host]


class BindingConflict(Exception):
    """A node was given away as free, and now turns out to be another server's own."""


class ServerBindings:
    """Gives each server resource of a stack its node.

    A server keeps the node that the stack's metadata has for it, or else takes the node with its
    name, or else a free one. With `make_host`, a host is made up once none is left. When `is_final`
    is set, the graph is out: no host is made, and no conflict is raised.
    """

    def __init__(
        self, hosts: Mapping[str, Host], metadata: Mapping[str, object], make: HostFactory | None
    ) -> None:
        self._listed = hosts
        self._make_host = make
        self._earlier = {
            name.removeprefix(SERVER_MARK): node
            for name, node in metadata.items()
            if name.startswith(SERVER_MARK) and isinstance(node, str) and node in hosts
        }
        self._reserved: dict[str, str] = {}  # node to server; it outlasts `restart`
        self.restart()

    def restart(self) -> None:
        """Forget the bindings for another compilation, but not which nodes are a server's own."""
        self.is_final = False
        self.hosts = dict(self._listed)
        self._taken: set[str] = set()
        self._bound: dict[str, str] = {}  # server to node
        self._free = sorted(self.hosts, key=lambda n: (n in self._earlier.values(), natural(n)))

    def bind(self, path: str, name: str | None) -> str:
        """Return the node of the server at this path, and choose one if it has none yet.

        Raises InputError if no node is left. After a BindingConflict, `restart` and compile again.
        """
        if path in self._bound:
            return self._bound[path]
        for node in filter(None, (self._earlier.get(path), name)):
            if node not in self.hosts or self._reserved.setdefault(node, path) != path:
                continue
            if node not in self._taken:
                return self._take(node, path)
            if not self.is_final:
                raise BindingConflict
        free = [n for n in self._free if n not in self._taken and n not in self._reserved]
        if not free:
            for wanted in (name or "", re.sub(r"[\W_]+", "-", path, flags=re.ASCII).strip("-")):
                if wanted not in self.hosts and self.provide(wanted):
                    return self._take(wanted, path)
            message = f"no node is left for the server {path}"
            commands = [LIST_NODES] if self._make_host else [LIST_NODES, _REHEARSE]
            raise InputError(message, "list a node for each server", commands=commands)
        # A role that has the name of the server's group is surely meant for it.
        words = set(path.lower().split("/"))
        fitting = (node for node in free if words & set(map(str.lower, self.hosts[node].roles)))
        return self._take(next(fitting, free[0]), path)

    def provide(self, name: str) -> bool:
        """Return whether there is a host of this name, after making one up if that is allowed."""
        if name not in self.hosts and self._make_host and is_host(name) and not self.is_final:
            self.hosts[name] = self._make_host(name, self.hosts)
        return name in self.hosts

    def _take(self, node: str, path: str) -> str:
        self._taken.add(node)
        self._bound[path] = node
        return node
