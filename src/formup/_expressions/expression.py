"""Turns the values of a file into expressions. Jinja is loaded only if one of them needs it."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from formup._expressions.references import VariableUse
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.values import NotYetKnown, as_boolean, spelled_truth
from formup._source.collecting import collecting
from formup._source.folder import Folder
from formup._source.tree import Items, Scalar, Tree, children

if TYPE_CHECKING:
    from formup._expressions.templates import Templates

# Where the variables have this key, templates are rendered as format 3 had them.
AS_FORMAT_3 = "(as formerly)"
Compute = Callable[[Mapping[str, Any]], Any]


class Expression(Struct, frozen=True, eq=False):
    """A value of the file, compiled: a function of the variables, and the names that it reads.

    Hand it to an `Evaluator`, since `compute` alone keeps no track of secrets.
    """

    place: Place
    compute: Compute
    references: Sequence[VariableUse] = ()
    per_node: bool = False  # it differs between nodes, whatever its references say

    def then(self, convert: Callable[[Any], Any]) -> "Expression":
        """Return an expression whose result is this one's, passed through `convert`."""
        return Expression(self.place, lambda names: convert(self.compute(names)), self.references)


def _faulty(variables: object) -> Any:
    raise NotYetKnown.mistake()


class Expressions:
    """Compiles the values of one file, whose relative paths start at one of `bases`.

    A faulty expression is reported, and then stands for a value that is never known.
    """

    def __init__(self, folder: Folder, bases: Sequence[Path], diagnostics: Diagnostics) -> None:
        self.folder = folder
        self.bases = bases
        self._diagnostics = diagnostics
        self._templates = functools.cache(self._new_templates)

    def locate(self, path: Scalar) -> Path:
        """Return the file on the controller that a path names. Raise InputError.

        Braces in it are an expression, unless a file has that very name.
        """
        bases = self.bases_at(path.place)
        found = self.folder.locate(path.text, *bases)
        if is_jinja(path.text) and not os.path.lexists(found):
            return self.folder.locate(self._filled_in(path), *bases)
        return found

    def bases_at(self, place: Place) -> tuple[Path, ...]:
        """Return where a relative path at this place starts. An included file has its own."""
        home = self.folder.homes.get(place.source)
        return (home,) if home else tuple(self.bases)

    def _filled_in(self, path: Scalar) -> str:
        """Return a path with the values of its expressions, of which only a task has any."""
        return path.text

    def _linked(self, expression: Expression) -> Expression:
        """Return a compiled text as its reader is to have it."""
        return expression

    def value(self, tree: Tree, finish: Callable[[Any], Any] | None = None) -> Expression:
        """Compile any value. A text that is a single expression keeps that expression's type.

        `finish` is applied to the result of each text that has an expression in it.
        """
        if isinstance(tree, Scalar):
            expression = self._inline(tree, tree.text, tree.value, typed=True)
            return expression.then(finish) if finish and is_jinja(tree.text) else expression
        parts = [self.value(child, finish) for child in children(tree)]

        def compute(variables: Mapping[str, Any]) -> Any:
            values = [part.compute(variables) for part in parts]
            return values if isinstance(tree, Items) else dict(zip(tree.pairs, values, strict=True))

        return Expression(tree.place, compute, [use for part in parts for use in part.references])

    def text(self, scalar: Scalar) -> Expression:
        """Compile a scalar whose result is always text."""
        return self._inline(scalar, scalar.text, scalar.text, typed=False)

    def whole(self, scalar: Scalar) -> Expression:
        """Compile a scalar that is one expression, whose braces may be left out."""
        text = scalar.text.strip()
        braced = text if is_jinja(text) else "{{ " + text + " }}"
        return self._inline(scalar, braced, None, typed=True)

    def condition(self, scalar: Scalar) -> Expression:
        """Compile a `when`, whose result is a boolean.

        Text around an expression is refused, since it would make that true whatever it gave.
        """
        text = scalar.text.strip()
        if (flag := as_boolean(text)) is not None:
            return Expression(scalar.place, lambda _: flag)
        is_one = text.startswith("{{") and text.endswith("}}") and text.count("{{") == 1
        mixed = InputError(
            "'when' must be one expression, and this is text with expressions in it",
            "leave the braces out, as in: params.a and params.b == 'x'",
            scalar.place,
        )
        if "{{" in text and "{%" not in text and not is_one:
            self._diagnostics.add(*mixed.diagnostics)
            return Expression(scalar.place, _faulty)
        expression = self.whole(scalar)

        def compute(variables: Mapping[str, Any]) -> bool:
            data = expression.compute(variables)
            if not isinstance(data, str):
                return bool(data)
            # Outputs and -P give text, where "false" would otherwise count as true.
            flag = spelled_truth(data) if data.strip() else False
            if flag is None and "{%" in text:
                raise mixed
            return flag is not False

        return Expression(scalar.place, compute, expression.references)

    def file(self, path: Path, wanted_at: Place) -> Expression:
        """Compile a template file, with those that it includes."""
        return self._compiled(wanted_at, lambda templates: templates.file(path, wanted_at))

    def _inline(self, scalar: Scalar, text: str, constant: Any, *, typed: bool) -> Expression:
        if not is_jinja(text):
            return Expression(scalar.place, lambda _: constant)
        return self._compiled(
            scalar.place, lambda templates: templates.compile(text, scalar.line, typed=typed)
        )

    def _compiled(
        self, place: Place, build: Callable[["Templates"], tuple[Compute, list[VariableUse]]]
    ) -> Expression:
        with collecting(self._diagnostics):
            bases = self.bases_at(place)
            render, references = build(self._templates(bases, not self._diagnostics.allows_slips))

            def compute(variables: Mapping[str, Any]) -> Any:
                if AS_FORMAT_3 in variables:
                    unguarded, _ = build(self._templates(bases, False))
                    return unguarded(variables)
                return render(variables)

            return self._linked(Expression(place, compute, references))
        return Expression(place, _faulty)

    def _new_templates(self, bases: Sequence[Path], is_guarded: bool) -> "Templates":
        from formup._expressions.templates import Templates

        return Templates(self.folder, bases, is_guarded=is_guarded)


def has_expression(tree: Tree) -> bool:
    """Return whether any text in a value has an expression or a statement in it."""
    return (
        is_jinja(tree.text)
        if isinstance(tree, Scalar)
        else any(map(has_expression, children(tree)))
    )


def is_jinja(text: str) -> bool:
    """Return whether a text has an expression or a statement in it."""
    return "{{" in text or "{%" in text
