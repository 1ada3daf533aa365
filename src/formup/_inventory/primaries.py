"""Chooses the primary of each role, service and selection."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from formup._inventory.nodes import Inventory, PrimaryRule
from formup._inventory.targets import syntax
from formup._inventory.targets.selector import Selector
from formup._model.diagnostics import Diagnostics
from formup._model.moves import role_scope, service_scope
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._model.values import merged
from formup._model.work import Job
from formup._source.collecting import collecting
from formup._source.tree import Scalar

_PROBE_TIMEOUT = 30.0


class Primaries:
    """Holds the primary of each scope: a set of nodes, under a name that the state keeps.

    Making one elects those of all roles and services. Tasks add scopes of their own.
    """

    def __init__(self, inventory: Inventory, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        self._snapshot = snapshot
        self._diagnostics = diagnostics
        self._inventory = inventory
        self.members = dict(inventory.members)  # their data get each service's `role`
        # A rule must not see those, since it is what decides them.
        self._selector = self.selector()
        self.chosen: dict[str, str] = {}
        self.stated: set[str] = set()  # scopes whose primary the user has defined
        self.probes: dict[str, tuple[tuple[str, ...], Job]] = {}
        self.facts_wanted: set[str] = set()
        self.service_scopes: dict[str, str] = {}
        for role, nodes in inventory.roles.items():
            self.elect(role_scope(role), nodes, inventory.role_primaries.get(role))
        for service, nodes in inventory.services.items():
            self._elect_for_service(service, nodes)

    def selector(self) -> Selector:
        """Return a selector over the nodes as they are now."""
        # A mistake that has been reported may have cost nodes.
        is_strict = not (self._inventory.flawed or self._diagnostics.allows_slips)
        groups, facts = self._inventory.groups, self._snapshot.facts
        return Selector(dict(self.members), groups, facts, checks_exclusions=is_strict)

    def elect(
        self, scope: str, nodes: Sequence[str], rule: PrimaryRule | None, *, optional: bool = False
    ) -> None:
        """Choose a scope's primary among `nodes`, unless it has one.

        A `rule` is a target that selects it, or a probe that finds it during the run. If it is
        `optional`, the target may select nobody.
        """
        if not nodes or scope in self.chosen:
            return
        if rule is not None:
            self.stated.add(scope)
        if isinstance(rule, Scalar):
            nodes = self._matching(rule, nodes, optional)
        elif rule is not None and "probe" in rule:
            timeout, user = rule.get("timeout", _PROBE_TIMEOUT), rule.get("sudo") or None
            job = Job("script", {"script": rule.text("probe")}, timeout=timeout, user=user)
            self.probes[scope] = (tuple(nodes), job)
        elif rule is not None and not rule.flawed:
            self._diagnostics.error("'primary' has no probe", rule.tree.place, "add 'probe'")
        # The primary stays while it is a member. Its heir is a node that has been set up.
        leader = self._snapshot.leaders.get(scope) if scope in self.probes else None
        heir = next((node for node in nodes if node in self._snapshot.established_nodes), None)
        for node in (leader, self._snapshot.primaries.get(scope), heir, *nodes[:1]):
            if node and node in nodes:
                self.chosen[scope] = node
                return

    def _matching(self, rule: Scalar, nodes: Sequence[str], optional: bool) -> Sequence[str]:
        with collecting(self._diagnostics, rule.place, "bad primary: "):
            selection = self._selector.select(syntax.parse(rule.text))
            found = [node for node in nodes if node in selection.possible]
            undecided = selection.undecided.intersection(nodes)
            self.facts_wanted |= undecided
            if len(found) == 1 or undecided or self._inventory.flawed or (optional and not found):
                return found
            message = f"'primary' selects {fold(found) or 'none'} of {fold(nodes)}"
            self._diagnostics.error(message, rule.place, "make it select exactly one")
        return nodes

    def _elect_for_service(self, service: str, nodes: tuple[str, ...]) -> None:
        rule = self._inventory.service_primaries.get(service)
        scope = service_scope(service)
        settings = self._service_data(service, nodes)
        marked = [node for node, own in settings.items() if own.get("role") == "primary"]
        # Without a rule of its own, a service follows a role that has the very same nodes.
        twins = [role_scope(role) for role, same in self._inventory.roles.items() if same == nodes]
        if rule is None and len(marked) == 1:
            self.stated.add(scope)
            self.chosen[scope] = marked[0]
        elif rule is None and twins and twins[0] in self.stated:
            scope = twins[0]
        elif rule is None and twins and nodes and scope not in self._snapshot.primaries:
            self.chosen[scope] = self.chosen[twins[0]]
        self.elect(scope, nodes, rule)
        self.service_scopes[service] = scope
        for node, own in settings.items():
            role = own.get("role", "secondary")
            if node == self.chosen.get(scope):
                role = "primary"
            elif role == "primary":
                role = "secondary"
            data = merged(self.members[node].data, {service: {"role": role}})
            self.members[node] = replace(self.members[node], data=data)

    def _service_data(self, service: str, nodes: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return each node's data under the service's name, unless that is no map."""
        settings = {node: self._inventory.members[node].data.get(service) for node in nodes}
        return {node: own or {} for node, own in settings.items() if isinstance(own, dict | None)}
