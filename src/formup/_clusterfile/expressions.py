"""Turns the values of a file into expressions. Jinja is loaded only if one of them needs it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formup._clusterfile.references import Reference
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import NotYetKnown
from formup._source.tree import Items, Scalar, Tree

if TYPE_CHECKING:
    from formup._clusterfile.templates import Templates

Compute = Callable[[Mapping[str, Any]], Any]


class Expression:
    def __init__(
        self, place: Place, compute: Compute, references: Sequence[Reference] = ()
    ) -> None:
        self.place = place
        self.compute = compute
        self.references = references
        self.per_node = any(map(_differs_by_node, references))


def _differs_by_node(reference: Reference) -> bool:
    if reference.root == "tasks":
        return "here" in reference.path or not {"primary", "nodes"} & set(reference.path)
    return reference.root in ("node", "inputs")


def _faulty(variables: object) -> Any:
    raise NotYetKnown("a mistake in the file")


class Expressions:
    """A faulty expression is reported, and then stands for a value that is never known."""

    def __init__(self, base: Path, diagnostics: Diagnostics) -> None:
        self._base = base
        self._diagnostics = diagnostics

    def value(self, tree: Tree) -> Expression:
        if isinstance(tree, Scalar):
            return self._inline(tree, tree.text, tree.value, typed=True)
        if isinstance(tree, Items):
            parts = [self.value(item) for item in tree.items]
            return _joined(tree.place, parts, list)
        parts = [self.value(item) for _, item in tree.pairs.values()]
        names = list(tree.pairs)
        return _joined(tree.place, parts, lambda values: dict(zip(names, values, strict=True)))

    def text(self, scalar: Scalar) -> Expression:
        return self._inline(scalar, scalar.text, scalar.text, typed=False)

    def condition(self, scalar: Scalar) -> Expression:
        """The braces may be left out."""
        text = scalar.text.strip()
        if text.lower() in ("yes", "no", "on", "off"):
            return Expression(scalar.place, lambda _: text)
        return self._inline(
            scalar, text if _is_jinja(text) else f"{{{{ {text} }}}}", None, typed=True
        )

    def file(self, path: Path, wanted_at: Place) -> Expression:
        return self._compiled(wanted_at, lambda: self._templates.file(path, wanted_at))

    def _inline(self, scalar: Scalar, text: str, constant: Any, *, typed: bool) -> Expression:
        if not _is_jinja(text):
            return Expression(scalar.place, lambda _: constant)
        return self._compiled(
            scalar.place, lambda: self._templates.inline(text, scalar.line, typed=typed)
        )

    def _compiled(
        self, place: Place, build: Callable[[], tuple[Compute, list[Reference]]]
    ) -> Expression:
        try:
            return Expression(place, *build())
        except InputError as error:
            self._diagnostics.add(*error.diagnostics)
            return Expression(place, _faulty)

    @functools.cached_property
    def _templates(self) -> "Templates":
        from formup._clusterfile.templates import Templates

        return Templates(self._base)


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _joined(place: Place, parts: list[Expression], build: Callable[[list[Any]], Any]) -> Expression:
    return Expression(
        place,
        lambda variables: build([part.compute(variables) for part in parts]),
        [reference for part in parts for reference in part.references],
    )
