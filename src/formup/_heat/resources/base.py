"""What all resources have in common."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.language.properties import BadProperties, Property, read_all
from formup._heat.language.unknown import shallow_known
from formup._heat.registry import ResourceRegistry
from formup._model.diagnostics import Command, Diagnostic, Place, suggest
from formup._model.errors import InputError


class OwnerStack(Struct, frozen=True):
    """The stack that a resource is in."""

    path: str  # empty at the top, and otherwise with a slash at its end
    name: str
    id: str
    registry: ResourceRegistry
    file: Path  # what paths are relative to
    make_resource: Callable[["ResourceDefinition", CompileContext], "HeatResource"]
    parent: "HeatResource | None" = None  # the resource that holds this stack


class ResourceDefinition(Struct, frozen=True):
    """A resource as its stack or group hands it to a type, before anything is evaluated."""

    name: str
    type: str
    place: Callable[[str], Place]  # of a property, or else of the resource
    evaluate: Callable[[Evaluation, str], Any]  # a section such as "properties", or None
    owner: OwnerStack
    group: str = ""  # that it is a member of


class Children(Struct, frozen=True):
    """The resources in a stack or a group. Each comes after those that it needs."""

    members: dict[str, "HeatResource"]
    needs: Mapping[str, Collection[str]] = {}
    batch: int | None = None  # so many at a time, in their order
    pause: float = 0.0


class HeatResource:
    """One resource of a stack. Each type of resource is a subclass, listed in `catalogue`.

    A subclass declares its properties and attributes, and says what they give. It changes nothing
    outside the compilation. Any method that takes an evaluation may raise InputError or
    NotYetKnown.
    """

    PROPERTIES: ClassVar[Mapping[str, Property]] = {}
    UPDATE_POLICIES: ClassVar[Mapping[str, Property]] = {}
    ATTRIBUTES: ClassVar[Collection[str] | None] = ()  # None where only reading one can tell

    def __init__(self, definition: ResourceDefinition, context: CompileContext) -> None:
        self.definition = definition
        self.context = context
        self.path = definition.owner.path + definition.name
        self.id = context.resource_id(self.path)
        # For messages. The path would repeat one mistake for every use of a template.
        group = definition.group
        self.label = f"{definition.type} in {group}" if group else definition.name

    def section(self, evaluation: Evaluation, name: str) -> Any:
        """Return the value of a section such as "metadata", or None if the resource has none."""
        evaluate = self.definition.evaluate
        return evaluation.memoized((self, "section", name), lambda: evaluate(evaluation, name))

    def given(self, evaluation: Evaluation, section: str = "properties") -> dict[str, Any]:
        """Return a section that is a map, as it is given. Some of its values may be unknown."""
        data = shallow_known(self.section(evaluation, section))
        if not isinstance(data, dict | None):
            raise self.error(f"its {section} are not a map", "give one")
        return data or {}

    def properties(self, evaluation: Evaluation) -> dict[str, Any]:
        """Return the properties, checked and with their defaults. Some values may be unknown."""

        def read() -> dict[str, Any]:
            return self.checked(self.PROPERTIES, self.given(evaluation))

        return shallow_known(evaluation.memoized((self, "properties"), read))  # type: ignore[no-any-return]

    def checked(self, schema: Mapping[str, Property], given: dict[str, Any]) -> dict[str, Any]:
        """Return a map as a schema reads it. Raises InputError with every mistake, in its place."""
        try:
            return read_all(schema, given)
        except BadProperties as error:
            found: list[Diagnostic] = []
            for path, problem, remedy in error.problems:
                found += self.error(problem, remedy, path.partition(".")[0]).diagnostics
            raise InputError.of(found) from None

    def error(self, problem: str, remedy: str, key: str = "", *commands: Command) -> InputError:
        """Return an error about this resource, at the property or section `key` if it has that."""
        place = self.definition.place(key)
        return InputError(f"{self.label}: {problem}", remedy, place, commands=commands)

    def warn(self, problem: str, remedy: str, key: str = "", *commands: Command) -> None:
        """Report a warning at this resource, or at its property `key`."""
        place = self.definition.place(key)
        self.context.diagnostics.add(Diagnostic(problem, place, remedy, (), "warning", commands))

    def validate(self, evaluation: Evaluation) -> None:
        """Check the properties. Raises InputError, or NotYetKnown where it has to stop looking."""
        self.properties(evaluation)

    def validate_sections(self, evaluation: Evaluation) -> None:
        """Check the metadata, the deletion policy and the update policy."""
        self.section(evaluation, "metadata")
        if self.section(evaluation, "deletion_policy") == "Snapshot":
            problem = "formup takes no snapshots"
            raise self.error(problem, "use Delete or Retain", "deletion_policy")
        unknown = self.given(evaluation, "update_policy").keys() - self.UPDATE_POLICIES
        if unknown:
            name = min(unknown)
            remedy = suggest(name, self.UPDATE_POLICIES) if self.UPDATE_POLICIES else "remove it"
            raise self.error(f"it has no update_policy '{name}'", remedy, "update_policy")

    def is_retained(self, evaluation: Evaluation) -> bool:
        """Return whether its deletion policy is Retain, or that of a resource around it is."""
        parent = self.definition.owner.parent
        is_kept = self.section(evaluation, "deletion_policy") == "Retain"
        return is_kept or bool(parent and parent.is_retained(evaluation))

    def children(self, evaluation: Evaluation) -> Children | None:
        """Return the resources that are nested in it, or None if its type has none."""
        return None

    def reference(self, evaluation: Evaluation) -> Any:
        """Return what `get_resource` gives for it."""
        return self.id

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return the attributes that `get_attr` gives when it names none."""
        return self.ATTRIBUTES or ()

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return what `get_attr` gives for an attribute, and a path into its value."""
        names = self.attribute_names(evaluation)
        if name == "show" and name not in names:
            return None
        self.require(name, names)
        return follow_path(self.own_attribute(evaluation, name), path)

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return the whole value of an attribute that it has. By default, that is a property."""
        return self.properties(evaluation)[name]

    def require(self, name: str, names: Collection[str]) -> None:
        """Raise InputError unless an attribute is among these names."""
        if name not in names:
            remedy = suggest(name, names) if names else "it has none"
            raise InputError(f"{self.label} has no attribute '{name}'", remedy)


def follow_path(data: Any, path: list[Any], missing: Any = None, *, lenient: bool = False) -> Any:
    """Return what a path of keys leads to in the data, or `missing` if it leads nowhere.

    Only a `lenient` one takes the text of a number for an index.
    """
    for key in path:
        data = shallow_known(data)
        try:
            if not isinstance(key, str | int):
                raise TypeError
            data = data[int(key) if lenient and isinstance(data, list | str) else key]
        except (KeyError, IndexError, TypeError, ValueError):
            return missing
    return data
