"""Roles whose nodes are made by a provider that another package has added."""

from typing import Any

from formup._expressions.settings import ParamExpander
from formup._inventory.nodes import Provided
from formup._model.blueprint import Shrink
from formup._model.providing import PROVIDER_MARK, key_of
from formup._model.records import Snapshot, Spec
from formup._model.work import Job, Origin, Teardown, Work
from formup._providers.plan import Digest, ProviderPlan, Resource, expected, parts_of
from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree, plain

_BOOT_TIMEOUT = 300


class PluginSupplier:
    def __init__(
        self,
        name: str,
        roles: list[tuple[Scalar, Fields, Tree]],
        stack: str,
        settler: ParamExpander,
    ) -> None:
        self._name = name
        self._stack = stack
        trees = {key.text: settler.settled(tree) for key, _, tree in roles}
        self._values = {role: plain(tree) for role, tree in trees.items() if tree}

    def question(self, snapshot: Snapshot) -> Any:
        """A role that has left the file has machines until they are torn down."""
        earlier = snapshot.metadata.get(PROVIDER_MARK + self._name, {}).get("roles", {})
        made = {role: value for role, value in earlier.items() if self._key(role) in snapshot.units}
        return {"stack": self._stack, "roles": made | self._values}

    def supply(self, snapshot: Snapshot, digest: Digest) -> ProviderPlan:
        supply = ProviderPlan(self.question(snapshot))
        survey = snapshot.discoveries.get(self._name)
        for role, value in self._values.items():
            arguments = {"stack": self._stack, "role": role, "value": value}
            found = survey.details[role] if survey else []
            count = value.get("count") if isinstance(value, dict) else None
            lacking = max(0, count - len(found)) if type(count) is int else 0
            work = Work(
                job=Job("apply", arguments),
                fingerprints={**parts_of({self._name: value}, digest)},
                teardown=Teardown(Job("delete", arguments)),
                idempotent=True,
                due=f"it has {len(found)} of {count} nodes" if lacking else "",
            )
            record = snapshot.units.get(self._key(role))
            is_done = (
                record and record.status == "done" and record.spec.parts == Spec.of(work).parts
            )
            supply.is_staged |= bool(lacking) or not is_done
            if type(count) is int and count < len(found) and not is_done:
                supply.shrinks[role] = Shrink(self._key(role), count)
            supply.resources.append(Resource(self._key(role)[0], work))
            coming = lacking if count is not None else int(not (is_done or found))
            supply.machines[role] = [self._node(each) for each in found] + expected(
                role, coming, {}
            )
        return supply

    def _key(self, role: str) -> tuple[str, str]:
        return key_of(self._name, f"{self._name}.{role}")

    def _node(self, found: Any) -> Provided:
        boots_until = found.launched + _BOOT_TIMEOUT if found.launched else 0
        origin = Origin(self._name, "", found.address, found.address, boots_until)
        return Provided(found.name, found.address, origin, found.data)
