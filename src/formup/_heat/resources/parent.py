"""What nested stacks and groups have in common: resources inside a resource."""

from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.language.unknown import shallow_known
from formup._heat.registry import RegistryMatch
from formup._heat.resources.base import Children, HeatResource, OwnerStack
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

MAX_DEPTH = 50


class ParentResource(HeatResource):
    ATTRIBUTES = None

    def children(self, evaluation: Evaluation) -> Children:
        """One that can be told beforehand is the same under all results."""
        for each in (self.context.offline, evaluation):
            found = each.memoized((self, "family"), lambda each=each: self.build_children(each))  # type: ignore[misc]
            if not isinstance(found, NotYetKnown):
                break
        return shallow_known(found)  # type: ignore[no-any-return]

    def build_children(self, evaluation: Evaluation) -> Children:
        raise NotImplementedError

    def as_owner(self, match: RegistryMatch | None = None) -> OwnerStack:
        outer, name = self.definition.owner, self.definition.name
        if self.path.count("/") >= MAX_DEPTH:
            problem = f"stacks are nested deeper than the limit of {MAX_DEPTH} levels"
            raise self.error(problem, "see whether a template contains itself")
        identity = self.context.identifier(self.path)
        return OwnerStack(
            f"{self.path}/",
            f"{outer.name}-{name}-{identity[-12:]}",
            identity,
            outer.registry.inside(name, match.entry if match else ()),
            outer.file,
            self,
        )

    def of_member(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """`name` is resource.MEMBER, or resource.MEMBER.ATTRIBUTE."""
        _, member, *rest = name.split(".", 2)
        members = self.children(evaluation).members
        if member not in members:
            message = f"{self.definition.name} has no resource '{member}'"
            raise InputError(message, suggest(member, members))
        return read(members[member], evaluation, [*rest, *path])


def read(resource: HeatResource, evaluation: Evaluation, path: list[Any]) -> Any:
    """An attribute or, for an empty path, the reference. If it is not known yet, it says so."""
    try:
        if path:
            return resource.attribute(evaluation, str(path[0]), path[1:])
        return resource.reference(evaluation)
    except NotYetKnown as unknown:
        evaluation.volatile_reads += 1
        return unknown.with_traceback(None)
