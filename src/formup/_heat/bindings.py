"""Decides which node each server resource stands for."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from formup._model.blueprint import Tentative
from formup._model.diagnostics import Command, suggest
from formup._model.errors import InputError
from formup._model.graph import is_within
from formup._model.names import fold, is_host, natural
from formup._model.pool import Hold, Pool, holds_in, sharer
from formup._model.work import Node

LIST_NODES = Command("to name the file that lists the nodes", ("--nodes", "FILE"))
_REHEARSE = Command("to have stand-ins for them", ("--rehearse",))
_MOST_TOLD = 5  # of the reasons why nodes are not free
_HOLDS = {
    "server": "it is the server {}",
    "leaving": "{} has yet to finish leaving it",
    "named": "the removal policy of {} lists it",
    "removed": "a removal policy has named it, at {}",
    "unhealthy": "{} was marked unhealthy there",
}


class Host(Struct, frozen=True):
    """A node as the Heat front end sees it: with its roles, and the user of its deployments."""

    node: Node
    roles: tuple[str, ...]
    user: str | None  # whom deployments become


# Gives a new host of this name, beside these.
HostFactory: TypeAlias = Callable[[str, Mapping[str, Host]], Host]


class BindingConflict(Exception):
    """A node was given away, and now turns out not to have been free."""


class _Obstacle(Struct, frozen=True):
    """Why a server cannot have a node."""

    reason: str
    releaser: str = ""  # the stack in which `formup release` would end that


class ServerBindings:
    """Gives each server resource of a stack its node.

    A server keeps the node that it had, or else takes the node with its name, or else a free one of
    its role. Resources are met one by one, so a node that the stack held may look free until its
    holder turns up. Then BindingConflict is raised, and the next compilation knows better.

    With `make_host`, a host is made up where none is left. Once `is_final` is set, the graph is
    out: no host is made, and no node is given away that could lead to a conflict.
    """

    def __init__(
        self,
        stack: str,
        hosts: Mapping[str, Host],
        metadata: Mapping[str, object],
        pool: Pool,
        renewed: Collection[str],
        make_host: HostFactory | None,
    ) -> None:
        """The servers within the `renewed` paths have just been marked unhealthy."""
        self._stack = stack
        self._listed = hosts
        self._kinds = {frozenset(map(str.lower, host.roles)) for host in hosts.values()}
        self._pool = pool
        self._make_host = make_host
        self._stored = [hold for _, hold in holds_in(metadata)]
        self._unhealthy = [hold for hold in self._stored if hold.reason == "unhealthy"]
        self._earlier: dict[str, str] = {}  # server to node
        for hold in (h for h in self._stored if h.reason == "server" and h.node in hosts):
            left = Hold("unhealthy", hold.path, hold.node)
            if any(is_within(hold.path, path) for path in renewed):
                self._unhealthy.append(left)
            elif left not in self._unhealthy:
                self._earlier[hold.path] = hold.node
        self._stored_nodes = {h.path: h.node for h in self._stored if h.reason == "server"}
        self._once_held = {hold.node for hold in self._stored}
        # By node. These outlast `restart`.
        self._confirmed = {hold.node: hold for hold in self._unhealthy}
        self._named: dict[str, str] = {}  # the server that has its name
        self._preferred: dict[frozenset[str], list[str]] = {}  # by roles
        self.restart()

    def restart(self) -> None:
        """Forget the bindings for another compilation, but not which nodes are spoken for."""
        self.is_final = False
        self.hosts = dict(self._listed)
        self.metadata: dict[str, object] = {hold.key: hold.node for hold in self._unhealthy}
        self._bound: dict[str, str] = {}  # server to node
        self._servers: dict[str, str] = {}  # node to server

    @property
    def handed_over(self) -> frozenset[str]:
        """The nodes that go from a server which leaves to another."""
        moved = (h.node for h in self._stored if self._servers.get(h.node, h.path) != h.path)
        return frozenset(moved)

    def bind(self, path: str, name: str, *, is_named: bool) -> str:
        """Return the node of the server at this path, and choose one if it has none yet.

        `name` is its property if it `is_named`, and else the resource's. Raises InputError if no
        node is left for it. After a BindingConflict, `restart` and compile again.
        """
        if path not in self._bound:
            node = self._own(path) or self._by_name(path, name, is_named)
            node = node or self._free(path, name, is_named)
            self._bound[path], self._servers[node] = node, path
            self.metadata[Hold("server", path, node).key] = node
            if (old := self._stored_nodes.get(path, node)) != node:
                # Its DELETEs are owed there, and must not meet another stack's work.
                self.metadata[Hold("leaving", path, old).key] = Tentative(old, None)
        return self._bound[path]

    def sharer(self, node: str) -> str:
        """Return another stack whose server is on this node too, or else empty text."""
        return sharer(self._pool, self.hosts[node].node)

    def bar(self, group: str, members: Iterable[str], entries: Iterable[str]) -> None:
        """Keep from all servers the nodes of a group's removed members, and those in `entries`."""
        paths = [f"{group}/{member}" for member in members]
        holds = [Hold("named", group, node) for node in entries if node in self._listed]
        for hold in self._stored:
            path = next((path for path in paths if is_within(hold.path, path)), None)
            if path and hold.reason in ("server", "removed"):
                holds.append(Hold("removed", path, hold.node))
        for hold in holds:
            self.metadata[hold.key] = hold.node
            self._confirm(hold)

    def keep_within(self, path: str) -> None:
        """Keep the nodes that are held inside a resource whose members are not known yet."""
        for hold in self._stored:
            if is_within(hold.path, path):
                self._confirm(hold)

    def provide(self, name: str) -> bool:
        """Return whether there is a host of this name, after making one up if that is allowed."""
        if name not in self.hosts and self._make_host and is_host(name) and not self.is_final:
            self.hosts[name] = self._make_host(name, self.hosts)
        return name in self.hosts

    def _confirm(self, hold: Hold) -> None:
        """Note that a hold goes on. Raises BindingConflict if its node was just given away."""
        self._confirmed.setdefault(hold.node, hold)
        server = self._servers.get(hold.node)
        if server and self._earlier.get(server) != hold.node and not self.is_final:
            raise BindingConflict

    def _own(self, path: str) -> str | None:
        """Return the node that a server had, unless an earlier one has had and kept it too."""
        node = self._earlier.get(path)
        if node:
            self._confirm(Hold("server", path, node))
        return None if node in self._servers else node

    def _by_name(self, path: str, name: str, is_named: bool) -> str | None:
        """Return the node with a server's name. Raises InputError if it insists on it in vain."""
        if name not in self._listed:
            return None
        obstacle = self._obstacle(name, by_name=True)
        if name in self._servers and name not in self._named and name not in self._confirmed:
            self._named[name] = path
            if not self.is_final:
                raise BindingConflict
        if not obstacle and self._named.setdefault(name, path) == path and self._take(name):
            return name
        if is_named:
            remedy = "give it another name; a deployment's 'server' may name any node outright"
            raise self._refusal(f"the server {path} cannot have the node {name}", remedy, [name])
        return None

    def _free(self, path: str, name: str, is_named: bool) -> str:
        """Return a free node that suits a server, or a made-up one. Raises InputError."""
        roles = frozenset(path.lower().split("/")) & frozenset().union(*self._kinds)
        # Where all nodes have the same roles, those tell none from another.
        is_lost = not roles and (is_named or len(self._kinds) > 1)
        suited = [] if is_lost else self._in_order(roles)
        for node in suited:
            if node not in self._servers and not self._obstacle(node) and self._take(node):
                return node
        for wanted in (name, re.sub(r"[\W_]+", "-", path, flags=re.ASCII).strip("-")):
            if wanted not in self.hosts and self.provide(wanted):
                return wanted
        if is_lost and self._listed:
            raise self._mismatch(path, name, is_named)
        of_role = f" of the role {' or '.join(sorted(roles))}" if roles else ""
        message = f"no node{of_role} is left for the server {path}"
        remedy = "list a node for each server"
        if path in self._stored_nodes and path not in self._earlier and self._unhealthy:
            remedy += ", or have the client reset the mark that says it is unhealthy"
        raise self._refusal(message, remedy, suited)

    def _in_order(self, roles: frozenset[str]) -> list[str]:
        """Return the nodes of these roles, or all: the never used first, the stack's own last."""

        def wear(name: str) -> tuple[object, ...]:
            is_used = self._pool.standing(self._listed[name].node).is_used
            return name in self._once_held, is_used, natural(name)

        if roles not in self._preferred:
            hosts = self._listed.items()
            names = [n for n, h in hosts if not roles or roles & set(map(str.lower, h.roles))]
            self._preferred[roles] = sorted(names, key=wear)
        return self._preferred[roles]

    def _take(self, node: str) -> bool:
        return self._pool.take(self._listed[node].node)

    def _obstacle(self, node: str, *, by_name: bool = False) -> _Obstacle | None:
        """Return why a node is not free. To name a forgotten node is to want it back."""
        server = self._servers.get(node) or (not by_name and self._named.get(node))
        if server:
            return _Obstacle(_HOLDS["server"].format(server))
        if hold := self._confirmed.get(node):
            reason = _HOLDS[hold.reason].format(hold.path)
            is_past = hold.can_be_released and hold in self._stored
            return _Obstacle(reason, self._stack if is_past else "")
        if self.is_final and node in self._once_held:
            return _Obstacle("it is free only after this apply")
        standing = self._pool.standing(self._listed[node].node)
        if hold := standing.hold:
            reason = f"in stack {standing.stack}, {_HOLDS[hold.reason].format(hold.path)}"
            return _Obstacle(reason, standing.stack if hold.can_be_released else "")
        if standing.stack:
            return _Obstacle(f"stack {standing.stack} is just taking it")
        if standing.is_forgotten and not by_name:
            return _Obstacle("it was forgotten", self._stack)
        return None

    def _refusal(self, message: str, remedy: str, nodes: list[str]) -> InputError:
        """Return the error for a server that none of these nodes is free for."""
        obstacles = {node: self._obstacle(node) for node in nodes if node not in self._servers}
        found = {node: each for node, each in obstacles.items() if each}
        notes = [f"{node}: {each.reason}" for node, each in found.items()][:_MOST_TOLD]
        if own := [node for node in nodes if node in self._servers]:
            notes.append(f"{fold(own)}: taken by other servers of this stack")
        commands = [
            Command(f"if {node} is fit for use", (node, "--name", each.releaser), "release")
            for node, each in found.items()
            if each.releaser
        ][:_MOST_TOLD]
        if not self._listed:
            commands = [LIST_NODES] if self._make_host else [LIST_NODES, _REHEARSE]
        return InputError(message, remedy, notes=notes, commands=commands)

    def _mismatch(self, path: str, name: str, is_named: bool) -> InputError:
        """Return the error for a server that neither a name nor a role ties to any node."""
        role = path.partition("/")[0]
        remedy = f"give it a node's name, or put the nodes that may be it in a role '{role}'"
        if is_named:
            message = f"the server {path} is named '{name}', and no node is"
            return InputError(message, suggest(name, self._listed, remedy))
        roles = sorted({role for host in self._listed.values() for role in host.roles})
        message = f"the server {path} fits none of the nodes' roles: {', '.join(roles[:12])}"
        return InputError(message, remedy)
