"""What nested stacks and groups have in common: resources inside a resource."""

import functools
from typing import Any

from msgspec.structs import replace

from formup._heat.evaluation import Evaluation
from formup._heat.language.unknown import shallow_known
from formup._heat.registry import EntryPath
from formup._heat.resources.base import Children, HeatResource, OwnerStack
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

MAX_DEPTH = 50


class ParentResource(HeatResource):
    """The base of the resources that have others inside: nested stacks and groups."""

    ATTRIBUTES = None

    def children(self, evaluation: Evaluation) -> Children:
        """Return its members. If they can be told offline, they are the same under all results."""
        for each in (self.context.offline, evaluation):
            found = each.memoized((self, "children"), functools.partial(self.build_children, each))
            if not isinstance(found, NotYetKnown):
                break
        return shallow_known(found)  # type: ignore[no-any-return]

    def build_children(self, evaluation: Evaluation) -> Children:
        """Make the members. Raises NotYetKnown if they depend on a deployment yet to run."""
        raise NotImplementedError

    def as_owner(self, entry: EntryPath = ()) -> OwnerStack:
        """Return the stack that its members are in. `entry` is as for `ResourceRegistry.inside`."""
        outer, name = self.definition.owner, self.definition.name
        if self.path.count("/") >= MAX_DEPTH:
            problem = f"stacks are nested deeper than the limit of {MAX_DEPTH} levels"
            raise self.error(problem, "see whether a template contains itself")
        own_name = f"{outer.name}-{name}-{self.id[-12:]}"
        registry = outer.registry.inside(name, entry)
        return replace(
            outer, path=f"{self.path}/", name=own_name, id=self.id, registry=registry, parent=self
        )

    def member_attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return the attribute `resource.MEMBER` or `resource.MEMBER.ATTRIBUTE`."""
        _, member, *rest = name.split(".", 2)
        members = self.children(evaluation).members
        if member not in members:
            message = f"{self.definition.name} has no resource '{member}'"
            raise InputError(message, suggest(member, members))
        return attribute_or_reference(members[member], evaluation, [*rest, *path])


def attribute_or_reference(resource: HeatResource, evaluation: Evaluation, path: list[Any]) -> Any:
    """Return an attribute or, for an empty path, the reference. It may be a NotYetKnown."""
    try:
        if path:
            return resource.attribute(evaluation, str(path[0]), path[1:])
        return resource.reference(evaluation)
    except NotYetKnown as unknown:
        return evaluation.postponed(unknown)
