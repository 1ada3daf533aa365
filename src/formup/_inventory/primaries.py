"""Chooses the primary of each role, service and selection."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from formup._inventory.nodes import Inventory
from formup._inventory.targets import syntax
from formup._inventory.targets.selector import Selector
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.moves import role_scope
from formup._model.names import fold
from formup._model.values import merged
from formup._model.work import Job
from formup._source.shapes import Fields
from formup._source.tree import Scalar

_PROBE_TIMEOUT = 30.0


class StoredState(Struct, frozen=True):
    """What the state contributes."""

    primaries: dict[str, str]
    leaders: dict[str, str]
    veterans: Collection[str]  # nodes that have been set up
    facts: Mapping[str, Mapping[str, object]]


class Primaries:
    """A scope is a set of nodes with one primary, under a name that the state keeps."""

    def __init__(self, inventory: Inventory, memory: StoredState, diagnostics: Diagnostics) -> None:
        self._memory = memory
        self._diagnostics = diagnostics
        self._inventory = inventory
        # A mistake that has been reported may have cost nodes.
        is_strict = not (inventory.flawed or diagnostics.allows_slips)
        self._selector = Selector(
            inventory.members, inventory.groups, memory.facts, checks_exclusions=is_strict
        )
        self.chosen: dict[str, str] = {}
        self.stated: set[str] = set()  # scopes whose primary the user has defined
        self.probes: dict[str, tuple[tuple[str, ...], Job]] = {}
        self.facts_wanted: set[str] = set()
        self.role_scopes = {role: role_scope(role) for role in inventory.roles}
        self.service_scopes: dict[str, str] = {}
        for role, nodes in inventory.roles.items():
            self.elect(self.role_scopes[role], nodes, inventory.role_primaries.get(role))
        self.members = dict(inventory.members)
        for service, nodes in inventory.services.items():
            self._elect_for_service(service, nodes)

    def elect(
        self,
        scope: str,
        nodes: Sequence[str],
        rule: Scalar | Fields | None,
        *,
        optional: bool = False,
    ) -> None:
        if not nodes or scope in self.chosen:
            return
        if rule is not None:
            self.stated.add(scope)
        if isinstance(rule, Scalar):
            nodes = self._matching(rule, nodes, optional)
        elif rule is not None and "probe" in rule:
            timeout = rule.get("timeout", _PROBE_TIMEOUT)
            job = Job(
                "script",
                {"script": rule.text("probe")},
                timeout=timeout,
                user=rule.get("sudo") or None,
            )
            self.probes[scope] = (tuple(nodes), job)
        elif rule is not None and not rule.flawed:
            self._diagnostics.error("'primary' has no probe", rule.tree.place, "add 'probe'")
        # The primary stays while it is a member. Its heir is a node that has been set up.
        leader = self._memory.leaders.get(scope) if scope in self.probes else None
        veterans = (node for node in nodes if node in self._memory.veterans)
        for node in (leader, self._memory.primaries.get(scope), next(veterans, None), *nodes[:1]):
            if node and node in nodes:
                self.chosen[scope] = node
                return

    def _matching(self, rule: Scalar, nodes: Sequence[str], optional: bool) -> Sequence[str]:
        try:
            selection = self._selector.select(syntax.parse(rule.text))
        except InputError as error:
            self._diagnostics.error(f"bad primary: {error}", rule.place, error.remedy)
            return nodes
        found = [node for node in nodes if node in selection.possible]
        if undecided := selection.undecided.intersection(nodes):
            self.facts_wanted |= undecided
        elif len(found) != 1 and (found or not optional) and not self._inventory.flawed:
            message = f"'primary' selects {fold(found) or 'none'} of {fold(nodes)}"
            self._diagnostics.error(message, rule.place, "make it select exactly one")
            return nodes
        return found

    def _elect_for_service(self, service: str, nodes: tuple[str, ...]) -> None:
        members = self._inventory.members
        rule = self._inventory.service_primaries.get(service)
        scope = f"service {service}"
        marks = {node: members[node].data.get(service) for node in nodes}
        marked = [
            n
            for n, mark in marks.items()
            if isinstance(mark, dict) and mark.get("role") == "primary"
        ]
        roles = [role for role, its in self._inventory.roles.items() if its == nodes]
        if rule is None and len(marked) == 1:
            self.stated.add(scope)
            self.chosen[scope] = marked[0]
        elif rule is None and roles and self.role_scopes[roles[0]] in self.stated:
            scope = self.role_scopes[roles[0]]
        elif rule is None and roles and nodes and scope not in self._memory.primaries:
            self.chosen[scope] = self.chosen[self.role_scopes[roles[0]]]
        self.elect(scope, nodes, rule)
        self.service_scopes[service] = scope
        for node, mark in marks.items():
            if mark is None or isinstance(mark, dict):
                own = (mark or {}).get("role", "primary")
                role = (
                    "primary"
                    if node == self.chosen.get(scope)
                    else "secondary"
                    if own == "primary"
                    else own
                )
                member = self.members[node]
                self.members[node] = replace(
                    member, data=merged(member.data, {service: {"role": role}})
                )
