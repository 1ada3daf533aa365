"""A template's sections, read once for all the stacks that are made from it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from formup._heat.language import syntax, versions
from formup._heat.language.parameters import Parameter
from formup._heat.language.syntax import Constant, Expression, FunctionCall
from formup._heat.mistakes import reporting
from formup._model.diagnostics import Diagnostics, Place, suggest
from formup._model.errors import InputError
from formup._source import yaml11
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null

_VERSION = "heat_template_version"
_SECTIONS = (_VERSION, "description", "parameter_groups", "parameters", "resources", "outputs")
_OF_RESOURCE = ("type", "depends_on", "description")
_EVALUATED = ("properties", "metadata", "update_policy", "deletion_policy")
_FROM_NEWTON = ("conditions", "condition", "external_id")


class ResourceDeclaration(Struct, frozen=True):
    """A resource as the template declares it, before any function is evaluated."""

    name: str
    type: Scalar
    tree: Pairs
    place: Place
    overrides: Place | None  # an earlier one of the same name
    depends_on: list[Scalar]
    values: dict[str, Expression]  # by key

    def place_of(self, key: str) -> Place:
        """Return where a property or a section is written, or else where the resource is."""
        if key == "type":
            return self.type.place
        for tree in (self.tree.get("properties"), self.tree):
            if isinstance(tree, Pairs) and key in tree.pairs:
                return tree.pairs[key][0].place
        return self.place


class OutputDeclaration(Struct, frozen=True):
    """An output as the template declares it. Without a condition, that is a constant null."""

    value: Expression
    condition: Expression
    place: Place


class ParsedTemplate:
    """A template's parameters, conditions, resources and outputs, none of them evaluated.

    `flawed` tells that it has mistakes, so that some of those may be missing.
    """

    def __init__(self, path: Path, tree: Tree, diagnostics: Diagnostics) -> None:
        """Read a template, and report its mistakes. Raises InputError for a bad version."""
        version = tree.get(_VERSION) if isinstance(tree, Pairs) else None
        if not (isinstance(tree, Pairs) and isinstance(version, Scalar)):
            remedy = "start it with a line such as 'heat_template_version: 2021-04-16'"
            if isinstance(tree, Pairs) and any("FormatVersion" in key for key in tree.pairs):
                remedy = "CloudFormation's format is not supported: write it as HOT"
            raise InputError("this template has no heat_template_version", remedy, tree.place)
        self.path = path
        self.version = versions.version_of(version.text, version.place)
        self._tree = tree
        self._diagnostics = diagnostics
        errors = diagnostics.errors
        self._check_keys(tree, (*_SECTIONS, "conditions"), "section")
        self.parameters = dict(self._parameters())
        if (conditions := tree.get("conditions")) and not isinstance(conditions, Pairs | Items):
            diagnostics.error("'conditions' is not a map", conditions.place, "write 'NAME: ...'")
        self.conditions = {
            name: (self._expression(value, name, in_condition=True), key.place)
            for name, key, value in self._entries("conditions")
        }
        self.resources = {resource.name: resource for resource in self._resources()}
        self.outputs = dict(self._outputs())
        self._check_groups()
        for name in self.parameters.keys() & self.resources.keys():
            message = f"'{name}' is the name of both a parameter and a resource"
            diagnostics.error(message, self.resources[name].place, "rename one of the two")
        self.flawed = diagnostics.errors > errors

    def description(self, *path: str) -> str:
        """Return the template's description, or that of what these keys lead to, or ""."""
        tree: Tree | None = self._tree
        for key in (*path, "description"):
            tree = tree.get(key) if isinstance(tree, Pairs) else None
        return tree.text if isinstance(tree, Scalar) else ""

    def _expression(self, tree: Tree, subject: str, *, in_condition: bool = False) -> Expression:
        return syntax.ExpressionReader(self.version, subject).read(tree, in_condition=in_condition)

    def _check_keys(self, tree: Pairs, known: Collection[str], noun: str) -> None:
        for name, (key, _) in tree.pairs.items():
            if name not in known:
                self._diagnostics.error(f"unknown {noun} '{name}'", key.place, suggest(name, known))
            elif name in _FROM_NEWTON and self.version < versions.NEWTON:
                message = f"version {self.version} has no '{name}'"
                self._diagnostics.error(message, key.place, f"use {versions.NEWTON} or later")

    def _entries(self, section: str) -> Iterator[tuple[str, Scalar, Tree]]:
        tree = self._tree.get(section)
        if isinstance(tree, Pairs):
            yield from ((yaml11.key_text(key), key, value) for key, value in tree.pairs.values())
        elif tree and yaml11.value(tree):
            self._diagnostics.error(f"'{section}' is not a map", tree.place, "write 'NAME: ...'")

    def _parameters(self) -> Iterator[tuple[str, Parameter]]:
        for name, key, tree in self._entries("parameters"):
            with reporting(self._diagnostics):
                yield name, Parameter(name, yaml11.value(tree), key.place, self.version)

    def _resources(self) -> Iterator[ResourceDeclaration]:
        section = self._tree.get("resources")
        for name, key, tree in self._entries("resources"):
            kind = tree.get("type") if isinstance(tree, Pairs) else None
            if not (isinstance(tree, Pairs) and isinstance(kind, Scalar) and not is_null(kind)):
                self._diagnostics.error(f"resource '{name}' has no type", key.place, "give it one")
                continue
            if "/" in name or not name.isprintable():
                message = f"the name of resource '{name}' has a slash or a control character"
                self._diagnostics.error(message, key.place, "rename it")
            keys = (*_OF_RESOURCE, *_EVALUATED, "condition", "external_id")
            self._check_keys(tree, keys, "key of a resource")
            assert isinstance(section, Pairs)
            earlier = section.overridden.get(key.text)
            depends_on, values = self._depends_on(tree), self._values(name, tree)
            yield ResourceDeclaration(name, kind, tree, key.place, earlier, depends_on, values)

    def _values(self, subject: str, resource: Pairs) -> dict[str, Expression]:
        values = {}
        for name, (key, tree) in resource.pairs.items():
            if name not in _OF_RESOURCE:
                node = values[name] = self._expression(
                    tree, subject, in_condition=name == "condition"
                )
                is_map = isinstance(node, FunctionCall) or syntax.pairs_of(node) is not None
                if name in ("properties", "metadata", "update_policy") and not is_map:
                    self._diagnostics.error(f"'{name}' is not a map", key.place, "write one, or {}")
        return values

    def _depends_on(self, resource: Pairs) -> list[Scalar]:
        tree = resource.get("depends_on")
        items = tree.items if isinstance(tree, Items) else [tree] if tree else []
        names = [i for i in items if isinstance(i, Scalar) and isinstance(yaml11.value(i), str)]
        if tree and len(names) < len(items):
            remedy = "write a resource's name, or a list of names"
            self._diagnostics.error("'depends_on' has the wrong form", tree.place, remedy)
        return names

    def _outputs(self) -> Iterator[tuple[str, OutputDeclaration]]:
        for name, key, tree in self._entries("outputs"):
            value = tree.get("value") if isinstance(tree, Pairs) else None
            if not (isinstance(tree, Pairs) and value):
                self._diagnostics.error(f"output '{name}' has no 'value'", key.place, "give it one")
                continue
            given = tree.get("condition") if self.version >= versions.NEWTON else None
            condition = (
                self._expression(given, name, in_condition=True) if given else Constant(None)
            )
            yield name, OutputDeclaration(self._expression(value, name), condition, key.place)

    def _check_groups(self) -> None:
        tree = self._tree.get("parameter_groups")
        if not (tree and yaml11.value(tree)):
            return
        declared = {name for name, _, _ in self._entries("parameters")}
        grouped: set[str] = set()
        for group in tree.items if isinstance(tree, Items) else [Scalar("", tree.place)]:
            names = group.get("parameters") if isinstance(group, Pairs) else None
            if not isinstance(names, Items):
                remedy = "write a list of groups, each with a list under 'parameters'"
                self._diagnostics.error("this is no group of parameters", group.place, remedy)
                continue
            for item in names.items:
                name = item.text if isinstance(item, Scalar) else ""
                if name not in declared:
                    message = f"there is no parameter '{name}'"
                    self._diagnostics.error(message, item.place, suggest(name, declared))
                elif name in grouped:
                    self._diagnostics.error(f"'{name}' is in two groups", item.place, "keep one")
                grouped.add(name)
