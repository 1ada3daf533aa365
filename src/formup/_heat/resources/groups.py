"""The resources that make several others of one description."""

import hashlib
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known, shallow_known
from formup._heat.resources.base import Children, ResourceDefinition, follow_path
from formup._heat.resources.deployments import SoftwareDeployment, StructuredDeployment
from formup._heat.resources.parent import ParentResource, read
from formup._heat.stack import ResourceFactory
from formup._model.blueprint import Tentative
from formup._model.errors import InputError
from formup._model.names import MAX_NODES
from formup._model.values import with_replaced

_BATCH = {
    "max_batch_size": Property("integer", 1, least=1),
    "pause_time": Property("number", 0, least=0),
}
_ROLLING = _BATCH | {"min_in_service": Property("integer", 0, least=0)}
_POLICIES = {
    "rolling_update": Property("map", fields=_ROLLING),
    "batch_create": Property("map", fields=_BATCH),
}
_MEMBER = {
    "type": Property("string", required=True),
    "properties": Property("map"),
    "metadata": Property("map"),
}
_PLURALS = ("deploy_stdouts", "deploy_stderrs", "deploy_status_codes")


class GroupResource(ParentResource):
    UPDATE_POLICIES = _POLICIES

    def __init__(
        self, definition: ResourceDefinition, context: CompileContext, make: ResourceFactory
    ) -> None:
        super().__init__(definition, context)
        self._make = make

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        return ("refs",)

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        if name == "show":
            self.require(name, self.attribute_names(evaluation))
        if name.startswith("resource."):
            return self.of_member(evaluation, name, path)
        if name == "attributes" and not path:
            message = f"'attributes' of {self.definition.name} needs the name of one"
            raise InputError(message, "write [GROUP, attributes, NAME]")
        members = self.children(evaluation).members
        inner = {"refs": [], "refs_map": [], "attributes": path}.get(name, [name, *path])
        values = {key: read(member, evaluation, inner) for key, member in members.items()}
        if name in ("refs_map", "attributes"):
            return values
        return follow_path(list(values.values()), path if name == "refs" else [])

    def _members_of(
        self,
        evaluation: Evaluation,
        types: Mapping[str, str],
        section: Callable[[Evaluation, str, str], Any],
        key: str,
    ) -> Children:
        """`section` gives a member's. Mistakes in a member are reported at the property `key`."""
        owner, outer = self.as_owner(), self.definition
        members = {}
        for name, kind in types.items():

            def its(evaluation: Evaluation, part: str, name: str = name) -> Any:
                return evaluation.memoized(
                    (self, name, part), lambda: section(evaluation, name, part)
                )

            definition = ResourceDefinition(
                name, kind, lambda inner: outer.place(key or inner), its, owner, outer.name
            )
            members[name] = self._make(definition, self.context)
        return Children(members, {}, *self._pace(evaluation))

    def _pace(self, evaluation: Evaluation) -> tuple[int | None, float]:
        policies = self.checked(_POLICIES, known(self.given(evaluation, "update_policy")))
        snapshot, prefix = self.context.snapshot, f"{self.path}/"
        if not any(policies.values()):
            return None, 0.0
        begun = any(task.startswith(prefix) for task, _ in snapshot.units)
        # A first apply that is resumed is still a creation.
        policy = policies["rolling_update"] if begun else None
        policy = (
            policy if begun and snapshot.established_nodes else policies["batch_create"] or policy
        )
        return (policy["max_batch_size"], policy["pause_time"]) if policy else (None, 0.0)


class ResourceChain(GroupResource):
    PROPERTIES = {
        "resources": Property("list", required=True, item=Property("string")),
        "concurrent": Property("boolean", False),
        "resource_properties": Property("map"),
    }

    def build_children(self, evaluation: Evaluation) -> Children:
        def section(evaluation: Evaluation, name: str, part: str) -> Any:
            return (
                self.properties(evaluation)["resource_properties"] if part == "properties" else None
            )

        given = self.properties(evaluation)
        types = {str(index): kind for index, kind in enumerate(known(given["resources"]))}
        members = self._members_of(evaluation, types, section, "resource_properties").members
        return Children(members, batch=None if known(given["concurrent"]) else 1)


class ResourceGroup(GroupResource):
    PROPERTIES = {
        "count": Property("integer", 1, least=0, most=MAX_NODES),
        "index_var": Property("string", "%index%", least=3),
        "resource_def": Property("map", required=True, fields=_MEMBER),
        "removal_policies": Property(
            "list", [], item=Property("map", fields={"resource_list": Property("list", [])})
        ),
        "removal_policies_mode": Property("string", "append", choices=("append", "update")),
    }

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        return ("refs", "refs_map", "removed_rsrc_list")

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        if name == "removed_rsrc_list":
            return sorted(self._removed(evaluation))
        return super().attribute(evaluation, name, path)

    def build_children(self, evaluation: Evaluation) -> Children:
        def section(evaluation: Evaluation, name: str, part: str) -> Any:
            given = self.properties(evaluation)
            data = shallow_known(shallow_known(given["resource_def"]).get(part))
            if part != "properties" or not data:
                return data
            stated = {key: value for key, value in data.items() if value is not None}
            return with_replaced(stated, known(given["index_var"]), name)

        given, removed = self.properties(evaluation), self._removed(evaluation)
        names = (name for name in map(str, itertools.count()) if name not in removed)
        kind = known(shallow_known(given["resource_def"])["type"])
        types = dict.fromkeys(itertools.islice(names, known(given["count"])), kind)
        return self._members_of(evaluation, types, section, "resource_def")

    def remember(self, evaluation: Evaluation) -> None:
        """A later removal policy may name a member by its reference."""
        references = {}
        for name, member in self.children(evaluation).members.items():
            reference = self.context.secrets.value(read(member, evaluation, []))
            is_plain = isinstance(reference.data, str) and not self.context.secrets.is_declared(
                reference
            )
            references[name] = _fingerprint(reference.data) if is_plain else ""
        final = {"members": references, "removed": self._removed(evaluation)}
        # Until an apply has ended well, a member may be wanted back.
        before = self.context.snapshot.metadata.get(f"group {self.path}", final)
        meanwhile = before | {"members": before["members"] | references}
        self.context.metadata[f"group {self.path}"] = Tentative(meanwhile, final)

    def _removed(self, evaluation: Evaluation) -> dict[str, str]:
        """The names that are not used again, each with the entry of the policy that removed it."""
        given = self.properties(evaluation)
        policies = known(given["removal_policies"])
        entries = [str(entry) for policy in policies for entry in policy["resource_list"]]
        before = self.context.snapshot.metadata.get(f"group {self.path}")
        if before is None:
            return {entry: entry for entry in entries}
        appends = known(given["removal_policies_mode"]) == "append"
        removed = {n: e for n, e in before["removed"].items() if appends or {n, e} & set(entries)}
        # A node goes on to another member, which the same entry must not remove in its turn.
        for entry in set(entries) - set(removed.values()):
            for name, reference in before["members"].items():
                if entry == name or _fingerprint(entry) == reference:
                    removed[name] = entry
                    break
        return removed


class DeploymentGroup(GroupResource):
    MEMBER = "OS::Heat::SoftwareDeployment"
    PROPERTIES = {
        "servers": Property("map", required=True),
        **{
            name: wanted
            for name, wanted in SoftwareDeployment.PROPERTIES.items()
            if name != "server"
        },
    }

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        return _PLURALS

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        inner = name.removesuffix("s") if name in _PLURALS else name
        return follow_path(super().attribute(evaluation, "attributes", [inner]), path)

    def build_children(self, evaluation: Evaluation) -> Children:
        def section(evaluation: Evaluation, name: str, part: str) -> Any:
            given = dict(self.properties(evaluation))
            given["server"] = shallow_known(given.pop("servers"))[name]
            stated = {key: value for key, value in given.items() if value is not None}
            return stated if part == "properties" else None

        servers = shallow_known(self.properties(evaluation)["servers"])
        for key in servers:
            if "/" in key or not key.isprintable():
                raise self.error(f"the key '{key}' cannot name a resource", "rename it", "servers")
        return self._members_of(evaluation, dict.fromkeys(servers, self.MEMBER), section, "")


class StructuredDeploymentGroup(DeploymentGroup):
    MEMBER = "OS::Heat::StructuredDeployment"
    PROPERTIES = {
        "servers": Property("map", required=True),
        **{n: wanted for n, wanted in StructuredDeployment.PROPERTIES.items() if n != "server"},
    }


def _fingerprint(reference: str) -> str:
    return hashlib.sha256(reference.encode(errors="replace")).hexdigest()[:16]
