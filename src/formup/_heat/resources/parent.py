"""What nested stacks and groups have in common: resources inside a resource."""

from typing import Any

from formup._heat.evaluation import Evaluation
from formup._heat.language.unknown import outlined
from formup._heat.registry import Match
from formup._heat.resources.base import Family, Owner, Resource
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

MAX_DEPTH = 50


class Parent(Resource):
    ATTRIBUTES = None

    def family(self, evaluation: Evaluation) -> Family:
        """One that can be told beforehand is the same under all results."""
        for each in (self.world.offline, evaluation):
            found = each.cell((self, "family"), lambda each=each: self.gather(each))  # type: ignore[misc]
            if not isinstance(found, NotYetKnown):
                break
        return outlined(found)  # type: ignore[no-any-return]

    def gather(self, evaluation: Evaluation) -> Family:
        raise NotImplementedError

    def as_owner(self, match: Match | None = None) -> Owner:
        outer, name = self.definition.owner, self.definition.name
        if self.path.count("/") >= MAX_DEPTH:
            problem = f"stacks are nested deeper than the limit of {MAX_DEPTH} levels"
            raise self.refusal(problem, "see whether a template contains itself")
        identity = self.world.identifier(self.path)
        return Owner(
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
        members = self.family(evaluation).members
        if member not in members:
            message = f"{self.definition.name} has no resource '{member}'"
            raise InputError(message, suggest(member, members))
        return read(members[member], evaluation, [*rest, *path])


def read(resource: Resource, evaluation: Evaluation, path: list[Any]) -> Any:
    """An attribute or, for an empty path, the reference. If it is not known yet, it says so."""
    try:
        if path:
            return resource.attribute(evaluation, str(path[0]), path[1:])
        return resource.reference(evaluation)
    except NotYetKnown as unknown:
        evaluation.volatile += 1
        return unknown.with_traceback(None)
