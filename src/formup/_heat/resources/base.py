"""What all resources have in common."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.language.properties import BadProperties, Property, read_all
from formup._heat.language.unknown import shallow_known
from formup._heat.registry import ResourceRegistry
from formup._model.diagnostics import Place, suggest
from formup._model.errors import InputError


class OwnerStack(Struct, frozen=True):
    """The stack that a resource is in."""

    path: str  # empty at the top, and otherwise with a slash at its end
    name: str
    id: str
    registry: ResourceRegistry
    file: Path  # what paths are relative to
    parent: "HeatResource | None" = None


class ResourceDefinition(Struct, frozen=True):
    name: str
    type: str
    place: Callable[[str], Place]  # of a property, or else of the resource
    section: Callable[[Evaluation, str], Any]  # such as "properties"; None if it has none
    owner: OwnerStack
    group: str = ""  # that it is a member of


class Children(Struct, frozen=True):
    """The resources in a stack or a group. Each comes after those that it needs."""

    members: dict[str, "HeatResource"]
    needs: Mapping[str, Collection[str]] = {}
    batch: int | None = None  # so many at a time, in their order
    pause: float = 0.0


class HeatResource:
    PROPERTIES: ClassVar[Mapping[str, Property]] = {}
    UPDATE_POLICIES: ClassVar[Mapping[str, Property]] = {}
    ATTRIBUTES: ClassVar[Collection[str] | None] = ()  # None where only reading one can tell

    def __init__(self, definition: ResourceDefinition, context: CompileContext) -> None:
        self.definition = definition
        self.context = context
        self.path = definition.owner.path + definition.name
        # For messages. The path would repeat one mistake for every use of a template.
        self.label = (
            f"{definition.type} in {definition.group}" if definition.group else definition.name
        )

    def given(self, evaluation: Evaluation, section: str = "properties") -> dict[str, Any]:
        """Raises NotYetKnown if not even the keys are known."""
        data = shallow_known(self.definition.section(evaluation, section))
        if not isinstance(data, dict | None):
            raise self.error(f"its {section} are not a map", "give one")
        return data or {}

    def properties(self, evaluation: Evaluation) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            return self.checked(self.PROPERTIES, self.given(evaluation))

        return shallow_known(evaluation.memoized((self, "properties"), read))  # type: ignore[no-any-return]

    def checked(self, schema: Mapping[str, Property], given: dict[str, Any]) -> dict[str, Any]:
        try:
            return read_all(schema, given)
        except BadProperties as error:
            found = (
                self.error(why, remedy, path.partition(".")[0])
                for path, why, remedy in error.problems
            )
            raise InputError.of([each.diagnostics[0] for each in found]) from None

    def error(self, problem: str, remedy: str, key: str = "") -> InputError:
        return InputError(f"{self.label}: {problem}", remedy, self.definition.place(key))

    def warn(self, problem: str, remedy: str, key: str = "") -> None:
        self.context.diagnostics.warn(problem, self.definition.place(key), remedy)

    def validate(self, evaluation: Evaluation) -> None:
        """Raises InputError, or NotYetKnown where it has to stop looking."""
        self.properties(evaluation)

    def validate_sections(self, evaluation: Evaluation) -> None:
        """Likewise, for all but the properties."""
        self.definition.section(evaluation, "metadata")
        if self.definition.section(evaluation, "deletion_policy") == "Snapshot":
            problem = "formup takes no snapshots"
            raise self.error(problem, "use Delete or Retain", "deletion_policy")
        unknown = self.given(evaluation, "update_policy").keys() - self.UPDATE_POLICIES
        for name in sorted(unknown):
            remedy = suggest(name, self.UPDATE_POLICIES) if self.UPDATE_POLICIES else "remove it"
            raise self.error(f"it has no update_policy '{name}'", remedy, "update_policy")

    def is_retained(self, evaluation: Evaluation) -> bool:
        parent = self.definition.owner.parent
        is_kept = self.definition.section(evaluation, "deletion_policy") == "Retain"
        return is_kept or bool(parent and parent.is_retained(evaluation))

    def children(self, evaluation: Evaluation) -> Children | None:
        """What is nested in it. Raises NotYetKnown if that depends on a deployment."""
        return None

    def reference(self, evaluation: Evaluation) -> Any:
        """What get_resource gives."""
        return self.context.identifier(self.path)

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        return self.ATTRIBUTES or ()

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        names = self.attribute_names(evaluation)
        if name == "show" and name not in names:
            return None
        self.require(name, names)
        return follow_path(self.own_attribute(evaluation, name), path)

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        return self.properties(evaluation)[name]

    def require(self, name: str, names: Collection[str]) -> None:
        if name not in names:
            remedy = suggest(name, names) if names else "it has none"
            raise InputError(f"{self.label} has no attribute '{name}'", remedy)


def follow_path(data: Any, path: list[Any], missing: Any = None, *, lenient: bool = False) -> Any:
    """Follow a path. Only a `lenient` one takes the text of a number for an index."""
    for key in path:
        data = shallow_known(data)
        try:
            if not isinstance(key, str | int):
                raise TypeError
            data = data[int(key) if lenient and isinstance(data, list | str) else key]
        except (KeyError, IndexError, TypeError, ValueError):
            return missing
    return data
