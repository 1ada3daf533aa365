"""The resources that make several others of one description."""

import functools
import hashlib
import itertools
from collections.abc import Collection, Mapping
from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.language.properties import Property
from formup._heat.language.unknown import known, shallow_known
from formup._heat.resources.base import Children, HeatResource, ResourceDefinition, follow_path
from formup._heat.resources.deployments import SoftwareDeployment, StructuredDeployment
from formup._heat.resources.parent import ParentResource, attribute_or_reference
from formup._model.blueprint import Tentative
from formup._model.errors import InputError
from formup._model.names import MAX_NODES, natural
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
    """The base of the resources that make their members from their own properties."""

    UPDATE_POLICIES = _POLICIES

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return `refs`. Any other name is read from the members."""
        return ("refs",)

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return the members' references or attributes, as a list or by name, or one member's."""
        if name == "show":
            self.require(name, self.attribute_names(evaluation))
        if name.startswith("resource."):
            return self.member_attribute(evaluation, name, path)
        if name == "attributes" and not path:
            message = f"'attributes' of {self.definition.name} needs the name of one"
            raise InputError(message, "write [GROUP, attributes, NAME]")
        members = self.children(evaluation).members
        inner = {"refs": [], "refs_map": [], "attributes": path}.get(name, [name, *path])
        values = {n: attribute_or_reference(each, evaluation, inner) for n, each in members.items()}
        if name in ("refs_map", "attributes"):
            return values
        return follow_path(list(values.values()), path if name == "refs" else [])

    def member_section(self, member: str, evaluation: Evaluation, section: str) -> Any:
        """Return the value of a member's section such as "properties", or None if it has none."""
        raise NotImplementedError

    def _members(self, types: Mapping[str, str], key: str) -> dict[str, HeatResource]:
        """Make a member of each name and type. Their mistakes are placed at the property `key`."""
        owner, group = self.as_owner(), self.definition
        members = {}
        for name, kind in types.items():
            evaluate = functools.partial(self.member_section, name)
            definition = ResourceDefinition(
                name, kind, lambda inner: group.place(key or inner), evaluate, owner, group.name
            )
            members[name] = owner.make_resource(definition, self.context)
        return members

    def _in_batches(self, evaluation: Evaluation, members: dict[str, HeatResource]) -> Children:
        """Return the members, paced by the update policy that applies to this run."""
        policies = self.checked(_POLICIES, known(self.given(evaluation, "update_policy")))
        snapshot, prefix = self.context.snapshot, f"{self.path}/"
        policy = policies["batch_create"]
        if any(policies.values()) and any(task.startswith(prefix) for task, _ in snapshot.units):
            # A first apply that is resumed is still a creation.
            is_update = snapshot.established_nodes or not policy
            policy = policies["rolling_update"] if is_update else policy
        if not policy:
            return Children(members)
        return Children(members, batch=policy["max_batch_size"], pause=policy["pause_time"])


class ResourceChain(GroupResource):
    """`OS::Heat::ResourceChain`: a member of each listed type, all with the same properties."""

    PROPERTIES = {
        "resources": Property("list", required=True, item=Property("string")),
        "concurrent": Property("boolean", False),
        "resource_properties": Property("map"),
    }

    def member_section(self, member: str, evaluation: Evaluation, section: str) -> Any:
        """Return the shared properties. A member has no other section."""
        if section != "properties":
            return None
        return self.properties(evaluation)["resource_properties"]

    def build_children(self, evaluation: Evaluation) -> Children:
        """Return the members, which go one at a time unless the chain is concurrent."""
        given = self.properties(evaluation)
        types = {str(index): kind for index, kind in enumerate(known(given["resources"]))}
        members = self._members(types, "resource_properties")
        self._in_batches(evaluation, members)  # A chain checks its policy, and does not follow it.
        return Children(members, batch=None if known(given["concurrent"]) else 1)


class ResourceGroup(GroupResource):
    """`OS::Heat::ResourceGroup`: a number of like members, each named by its index."""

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
        """Return the attributes that are the group's own, and not read from each member."""
        return ("refs", "refs_map", "removed_rsrc_list")

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return the names of the removed members, or else what any group gives."""
        if name == "removed_rsrc_list":
            return sorted(self._removed(evaluation))
        return super().attribute(evaluation, name, path)

    def member_section(self, member: str, evaluation: Evaluation, section: str) -> Any:
        """Return a section of `resource_def`, with the member's index put into the properties."""
        given = self.properties(evaluation)
        data = shallow_known(shallow_known(given["resource_def"]).get(section))
        if section != "properties" or not data:
            return data
        stated = {key: value for key, value in data.items() if value is not None}
        return with_replaced(stated, known(given["index_var"]), member)

    def build_children(self, evaluation: Evaluation) -> Children:
        """Return `count` members, under the lowest indexes that have not been removed."""
        given, removed = self.properties(evaluation), self._removed(evaluation)
        names = (name for name in map(str, itertools.count()) if name not in removed)
        kind = known(shallow_known(given["resource_def"])["type"])
        types = dict.fromkeys(itertools.islice(names, known(given["count"])), kind)
        entries = self._entries(evaluation)
        self._check_strays(entries - set(removed.values()), {*types, *removed})
        self.context.bindings.bar(self.path, removed, sorted(entries))
        return self._in_batches(evaluation, self._members(types, "resource_def"))

    def remember(self, evaluation: Evaluation) -> None:
        """Have the members stored, since a later removal policy may name one by its reference."""
        secrets, references = self.context.secrets, {}
        for name, member in self.children(evaluation).members.items():
            reference = secrets.value(attribute_or_reference(member, evaluation, []))
            is_plain = isinstance(reference.data, str) and not secrets.is_declared(reference)
            references[name] = _fingerprint(reference.data) if is_plain else ""
        final = {"members": references, "removed": self._removed(evaluation)}
        # Until an apply has ended well, a member may be wanted back.
        before = self.context.snapshot.metadata.get(f"group {self.path}", final)
        for name in before["members"].keys() - references.keys():
            self.context.generations.leave(f"{self.path}/{name}")
        meanwhile = before | {"members": before["members"] | references}
        self.context.metadata[f"group {self.path}"] = Tentative(meanwhile, final)

    def _removed(self, evaluation: Evaluation) -> dict[str, str]:
        """Return the names that are not used again, each with the entry that has removed it."""
        given, entries = self.properties(evaluation), self._entries(evaluation)
        before = self.context.snapshot.metadata.get(f"group {self.path}")
        if before is None:
            return {entry: entry for entry in sorted(entries)}
        appends = known(given["removal_policies_mode"]) == "append"
        # An entry is spent for as long as it stays in the list. If it comes back, it is a new one.
        removed = {
            name: entry if entry in entries else ""
            for name, entry in before["removed"].items()
            if appends or {name, entry} & entries
        }
        for entry in sorted(entries - set(removed.values())):
            for name, reference in before["members"].items():
                path, context = f"{self.path}/{name}", self.context
                identity = context.identifier(path, *context.generations.of(path, as_stored=True))
                if entry in (name, identity) or _fingerprint(entry) == reference:
                    removed[name] = entry
                    break
        return removed

    def _entries(self, evaluation: Evaluation) -> set[str]:
        """Return what the removal policies list: members' names, ids or references."""
        policies = known(self.properties(evaluation)["removal_policies"])
        return {str(entry) for policy in policies for entry in policy["resource_list"]}

    def _check_strays(self, strays: set[str], accounted: set[str]) -> None:
        """Refuse entries that match no member if one that is not `accounted` for would go."""
        before = self.context.snapshot.metadata.get(f"group {self.path}", {"members": {}})
        members = before["members"].keys()
        if not (strays := strays - {""}):
            return
        problem = f"its removal policy names '{min(strays)}', which is none of its members"
        remedy = "give a member's name, id or reference, or take that entry out"
        if others := members - accounted:
            problem += f", so member {', '.join(sorted(others, key=natural)[:10])} would go instead"
            raise self.error(problem, remedy, "removal_policies")
        self.warn(f"{self.label}: {problem}", remedy, "removal_policies")


def _for_servers(schema: Mapping[str, Property]) -> dict[str, Property]:
    """Return a deployment's properties, with a map of servers in place of its one server."""
    shared = {name: wanted for name, wanted in schema.items() if name != "server"}
    return {"servers": Property("map", required=True), **shared}


class DeploymentGroup(GroupResource):
    """`OS::Heat::SoftwareDeploymentGroup`: the same deployment on each server of a map."""

    MEMBER = "OS::Heat::SoftwareDeployment"
    PROPERTIES = _for_servers(SoftwareDeployment.PROPERTIES)

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return the plurals of a deployment's standard attributes."""
        return _PLURALS

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return an attribute of each deployment, by its server's key."""
        inner = name.removesuffix("s") if name in _PLURALS else name
        return follow_path(super().attribute(evaluation, "attributes", [inner]), path)

    def member_section(self, member: str, evaluation: Evaluation, section: str) -> Any:
        """Return the group's properties with one server. A member has no other section."""
        given = dict(self.properties(evaluation))
        given["server"] = shallow_known(given.pop("servers"))[member]
        stated = {key: value for key, value in given.items() if value is not None}
        return stated if section == "properties" else None

    def build_children(self, evaluation: Evaluation) -> Children:
        """Return a deployment for each key of `servers`, named after that key."""
        servers = shallow_known(self.properties(evaluation)["servers"])
        for key in servers:
            if "/" in key or not key.isprintable():
                raise self.error(f"the key '{key}' cannot name a resource", "rename it", "servers")
        return self._in_batches(evaluation, self._members(dict.fromkeys(servers, self.MEMBER), ""))


class StructuredDeploymentGroup(DeploymentGroup):
    """`OS::Heat::StructuredDeploymentGroup`: a group of structured deployments."""

    MEMBER = "OS::Heat::StructuredDeployment"
    PROPERTIES = _for_servers(StructuredDeployment.PROPERTIES)


def _fingerprint(reference: str) -> str:
    return hashlib.sha256(reference.encode(errors="replace")).hexdigest()[:16]
