"""A role whose nodes are an Auto Scaling group."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from formup._inventory.nodes import Provided
from formup._model.graph import Phase
from formup._model.names import fold
from formup._model.records import Snapshot
from formup._providers.aws import values
from formup._providers.aws.compiling.generations import (
    DesiredGroup,
    GroupPlan,
    Standing,
    course,
    members_of,
)
from formup._providers.aws.compiling.images import id_of
from formup._providers.aws.compiling.machines import PROVIDER, read_machine
from formup._providers.aws.compiling.section import Declared, Section
from formup._providers.aws.compiling.surroundings import Surroundings
from formup._providers.aws.compiling.works import ResourceWorkBuilder
from formup._providers.aws.values import resource_name
from formup._providers.plan import CleanupStage, ProviderPlan, Resource, expected, stored
from formup._source.shapes import Fields, Text
from formup._source.tree import Scalar

_PREFIX = Text("up to 120 characters here", ".{1,120}")
_TIMEOUT = 600.0


class NodeGroup:
    def __init__(
        self,
        role: Scalar,
        fields: Fields,
        section: Section,
        around: Surroundings,
        *,
        pulls: bool,
        needs_records: bool,
    ) -> None:
        """`needs_records` tells that a task has a teardown, is protected, or runs once."""
        self._needs_records = needs_records
        self._role = role
        self._fields = fields
        self._section = section
        self._pulls = pulls
        self._name = resource_name("groups", role.text)
        self._prefix = section.derived(f"{section.stack}-{role.text}", _PREFIX, role, "shorten it")
        self._machine = read_machine(fields, fields["image"], section, around, pulls=pulls)
        count = fields["count"]
        self._wish = DesiredGroup(
            "",
            count,
            fields.get("min", count),
            fields.get("max", count),
            frozenset(each.text for each in fields.get("replace", ())),
        )
        if not self._wish.least <= count <= self._wish.most:
            message = f"'count' is {count}, which is not from 'min' to 'max'"
            section.diagnostics.error(message, fields.place("count"), "change one of them")
        keys = {section.refer("load_balancers", key) for key in fields.get("load_balancers", ())}
        self._balancers = tuple(sorted(k for k in keys if around.spec_of("load_balancers", k)))

    def add_to(
        self,
        supply: ProviderPlan,
        images: Mapping[str, str],
        findings: values.Findings | None,
        works: ResourceWorkBuilder,
        snapshot: Snapshot,
    ) -> None:
        launch = replace(self._machine.launch, image=id_of(self._machine.image, images))
        if self._pulls:
            launch = replace(launch, join=(snapshot.server_url, snapshot.server_ca))
            if findings and not snapshot.server_url:
                message = "these nodes pull, and no server has run on this state"
                self._section.diagnostics.error(message, self._role.place, "start 'formup serve'")
        text = msgspec.json.encode(launch, order="sorted")
        wish = replace(self._wish, digest=works.digest(text, False) if launch.image else "")
        found = findings.generations.get(self._name, []) if findings else []
        known = {name for name, record in snapshot.nodes.items() if record.machine}
        ahead = course(
            wish,
            found,
            Standing(known, snapshot.established_nodes, set(snapshot.primaries.values())),
        )
        if not works.has_run(self._name):
            self._refuse_strangers(ahead)
        if findings:
            self._warn_of_strays(found)
        data = self._data(values.Instance(""), ahead.serial)
        coming = expected(self._role.text, ahead.lacking, data)
        supply.machines[self._role.text] = (
            self._nodes(ahead.members, ahead.serial, snapshot) + coming
        )
        supply.resources += [self._group(wish, launch, ahead, works), *self._ending(ahead, works)]
        # Even a group of no instances is told from an older one only by a new survey.
        supply.is_staged |= bool(ahead.lacking) or ahead.serial not in (g.serial for g in found)
        if keeper := ahead.keeper:
            others = [each for each in found if each is not keeper]
            kept = self._nodes(members_of(keeper, known), keeper.serial, snapshot)
            retire = self._retire(GroupPlan(keeper.serial, older=tuple(others)), works)
            nodes = frozenset(each.id for other in others for each in other.instances)
            earlier = supply.clearing or CleanupStage(frozenset(), {}, [])
            supply.clearing = CleanupStage(
                earlier.nodes | nodes,
                earlier.machines | {self._role.text: kept},
                [*earlier.resources, retire],
            )

    def _refuse_strangers(self, ahead: GroupPlan) -> None:
        """Refuse to adopt a group with a file that ends instances which the state never knew."""
        older = ahead.older if self._needs_records else ()
        for old in (each for each in older if each.instances and not each.is_deleting):
            self._section.diagnostics.error(
                f"{old.name} would be deleted undrained, since this state does not know its nodes",
                self._role.place,
                f"use the right state, adopt with that group's own settings (image {old.image}),"
                " or drain and delete it yourself",
            )
        if ahead.leaving:
            self._section.diagnostics.error(
                f"{fold(ahead.leaving)} would be ended undrained, since this state does not know"
                " the group's nodes",
                self._role.place,
                "use the right state, or adopt with the group's own 'count' and no 'replace'",
            )

    def _warn_of_strays(self, found: list[values.Generation]) -> None:
        if strays := self._wish.replace - {each.id for g in found for each in g.instances}:
            message = f"role '{self._role.text}' has no instance {fold(strays)}"
            remedy = "once an instance is replaced, take it off this list"
            self._section.diagnostics.warn(message, self._fields.place("replace"), remedy)

    def _data(self, instance: values.Instance, serial: int) -> dict[str, Any]:
        return {
            PROVIDER: {
                "zone": instance.zone,
                "public_address": instance.public_address,
                "private_dns": instance.private_dns,
                "serial": serial,
            }
        }

    def _nodes(
        self, instances: Iterable[values.Instance], serial: int, snapshot: Snapshot
    ) -> list[Provided]:
        nodes = []
        for each in instances:
            node = self._machine.node(each, self._section.region, self._data(each, serial))
            if not each.address:
                # EC2's listing lags, and the node is known.
                known = snapshot.nodes[each.id].node
                node = replace(node, address=known.address, origin=known.origin)
            nodes.append(node)
        return nodes

    def _group(
        self,
        wish: DesiredGroup,
        launch: values.Launch,
        ahead: GroupPlan,
        works: ResourceWorkBuilder,
    ) -> Resource:
        group = values.Group(
            self._prefix,
            ahead.serial,
            launch,
            wish.digest,
            wish.count,
            wish.least,
            wish.most,
            ahead.size,
            ahead.leaving,
            self._balancers,
            tuple(self._fields.get("termination_policy") or ["Default"]),
            self._fields.get("timeout", _TIMEOUT),
        )
        shown = stored(launch) | {
            "image": launch.image or f"{self._machine.image.text}, once it is there",
            "count": group.count,
            "min": group.least,
            "max": group.most,
            "load_balancers": group.load_balancers,
            "termination_policy": group.termination_policy,
            "generation": group.serial,
        }
        after = [resource_name("load_balancers", key) for key in self._balancers]
        declared = Declared(
            "groups",
            self._role.text,
            group,
            self._role.place,
            (*self._machine.after, *after),
            self._machine.tags,
        )
        settled = replace(group, size=None, leaving=())
        resource = works.resource(declared, shown, due=ahead.due, settled=settled)
        return replace(resource, waits=not launch.image)

    def _ending(self, ahead: GroupPlan, works: ResourceWorkBuilder) -> list[Resource]:
        timeout = self._fields.get("timeout", _TIMEOUT)
        spec = values.Retirement(self._name, ahead.serial, instances=ahead.leaving, timeout=timeout)
        due = "the others take over from those that leave" if ahead.leaving else ""
        if ahead.older and not ahead.is_ready:
            due = f"generation {ahead.serial} takes over"
        declared = Declared("cutover", self._role.text, spec, self._role.place)
        cutover = works.resource(declared, {}, due=due)
        return [replace(cutover, phase=Phase.PUBLISH), self._retire(ahead, works)]

    def _retire(self, ahead: GroupPlan, works: ResourceWorkBuilder) -> Resource:
        serials = tuple(each.serial for each in ahead.older)
        most = self._wish.most if ahead.is_shrinking else None
        spec = values.Retirement(self._name, ahead.serial, most, serials, ahead.leaving)
        declared = Declared("retire", self._role.text, spec, self._role.place)
        going = [each.name for each in ahead.older] + [fold(ahead.leaving)] * bool(ahead.leaving)
        due = f"it deletes {' and '.join(going)}, once drained" if going else ""
        if not due and (ahead.is_shrinking or works.is_unfinished(declared.name)):
            due = "it was left half done"
        return replace(works.resource(declared, {}, due=due), phase=Phase.RETIRE)
