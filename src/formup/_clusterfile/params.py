"""Gives each parameter its value."""

import random
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._model import masking
from formup._model.diagnostics import Diagnostics, Place, Source, suggest
from formup._model.errors import InputError
from formup._model.values import Value, as_boolean, as_text
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.text import read_source
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, plain, typed

_ALPHABET = string.ascii_letters + string.digits
_INFERRED = {str: "string", bool: "boolean", list: "list", dict: "map"}
_UNFIT = object()


class Given(Struct, frozen=True):
    """Values from outside the cluster file."""

    assignments: Mapping[str, str] = {}  # -P
    files: Sequence[Path] = ()  # -e
    env: Mapping[str, str] = {}


class Params(Struct):
    """A parameter that is declared but in neither map has had its mistake reported."""

    declared: set[str] = set()
    values: dict[str, Value] = {}
    to_generate: dict[str, tuple[int, bool]] = {}  # length, and whether it is secret

    def with_generated(self, stored: Mapping[str, str]) -> tuple[dict[str, Value], dict[str, str]]:
        """All values, and those of them that have to be remembered."""
        values, generated = dict(self.values), {}
        for name, (length, hidden) in self.to_generate.items():
            text = stored.get(name) or "".join(random.SystemRandom().choices(_ALPHABET, k=length))
            generated[name] = text
            values[name] = masking.secret(text) if hidden else Value.public(text)
        return values, generated


def read_params(
    entries: list[tuple[Scalar, Any]], given: Given, base: Path, diagnostics: Diagnostics
) -> Params:
    params = Params({key.text for key, _ in entries})
    supplied = _supplied(given, params.declared, diagnostics)
    for key, entry in entries:
        if isinstance(entry, Fields):
            fields = entry
        else:
            fields = Fields(Pairs({}, key.place))
            fields["default"] = entry
        try:
            _Param(key, fields).settle(params, supplied.get(key.text), given.env, base)
        except InputError as error:
            if not fields.flawed:
                diagnostics.add(*error.diagnostics)
    return params


def _supplied(given: Given, declared: set[str], diagnostics: Diagnostics) -> dict[str, Tree | str]:
    found: list[tuple[str, Place | None, Tree | str]] = []
    for path in given.files:
        try:
            found += [
                (key.text, key.place, value) for key, value in _values(path, declared, diagnostics)
            ]
        except InputError as error:
            diagnostics.add(*error.diagnostics)
    found += [(name, None, text) for name, text in given.assignments.items()]
    for name, place, _ in found:
        if name not in declared:
            remedy = suggest(name, declared, "declare it under 'params', or leave it out")
            diagnostics.error(f"{'' if place else '-P: '}unknown parameter '{name}'", place, remedy)
    return {name: value for name, _, value in found}


def _values(path: Path, declared: set[str], diagnostics: Diagnostics) -> list[tuple[Scalar, Tree]]:
    tree = parse(read_source(path, quotable=False), diagnostics)
    if isinstance(tree, Pairs) and len(tree.pairs) == 1:
        ((name, (_, inner)),) = tree.pairs.items()
        if name in ("params", "parameters") and name not in declared:
            tree = inner
    if is_null(tree):
        return []
    if not isinstance(tree, Pairs):
        raise InputError("this is not a map of parameters", "write 'NAME: VALUE' lines", tree.place)
    return list(tree.pairs.values())


class _Param:
    def __init__(self, key: Scalar, fields: Fields) -> None:
        self._name = key.text
        self._place = key.place
        self._fields = fields
        self._secret: bool = fields.get("secret", "generate" in fields)
        self._default: Tree | None = fields.get("default")
        inferred = _INFERRED.get(type(plain(self._default))) if self._default else "string"
        self._type: str | None = fields.get("type", inferred)

    def settle(
        self, params: Params, supplied: Tree | str | None, env: Mapping[str, str], base: Path
    ) -> None:
        fields = self._fields
        if "generate" in fields and (self._default or self._type != "string"):
            raise InputError(
                f"parameter '{self._name}' is generated, so it is text and has no default",
                "remove 'generate', or the 'default' and 'type'",
                self._place,
            )
        if supplied is None:
            supplied = self._from_outside(env, base)
        if supplied is None and "generate" in fields:
            params.to_generate[self._name] = (fields["generate"], self._secret)
            return
        if supplied is None and self._default and is_null(self._default):
            params.values[self._name] = Value.public(None)
            return
        if supplied is None:
            supplied = self._default
        if supplied is None:
            ways = [f"-P {self._name}=VALUE", "-e FILE"]
            ways += [f"${fields.text('env')}"] if "env" in fields else []
            remedy = f"give it with {' or '.join(ways)}, or add a default"
            raise InputError(f"parameter '{self._name}' has no value", remedy, self._place)
        data = self._checked(supplied)
        params.values[self._name] = masking.secret(data) if self._secret else Value.public(data)

    def _from_outside(self, env: Mapping[str, str], base: Path) -> str | None:
        # CI systems set a missing secret to nothing, which must not become the password.
        if text := env.get(self._fields.text("env") or ""):
            return text
        if name := self._fields.text("file"):
            path = base / Path(name).expanduser()
            if path.exists() or not (self._default or "generate" in self._fields):
                source = read_source(path, self._fields.place("file"), quotable=False)
                return source.text.removesuffix("\n")
        return None

    def _checked(self, supplied: Tree | str) -> Any:
        place = self._place if isinstance(supplied, str) else supplied.place
        data = self._convert(supplied)
        text = supplied if isinstance(supplied, str) else as_text(plain(supplied))
        shown = "this value" if self._secret else f"'{text[:60]}'"
        if data is _UNFIT or any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError(
                f"parameter '{self._name}' cannot be {shown}",
                f"give a value of type {self._type or 'string'}, in UTF-8",
                place,
            )
        choices = [self._convert(choice) for choice in self._fields.get("choices", ())]
        if choices and data not in choices:
            words = [as_text(choice) for choice in choices if choice is not _UNFIT]
            remedy = "choose one of its 'choices'" if self._secret else suggest(text, words)
            raise InputError(f"parameter '{self._name}' cannot be {shown}", remedy, place)
        return data

    def _convert(self, supplied: Tree | str) -> Any:
        if self._type in ("list", "map"):
            if isinstance(supplied, str):
                try:
                    supplied = parse(Source(self._name, supplied, quotable=False), Diagnostics())
                except InputError:
                    return _UNFIT
            fits = isinstance(supplied, Items if self._type == "list" else Pairs)
            return plain(supplied) if fits else _UNFIT
        if self._type is None:
            return typed(supplied) if isinstance(supplied, str) and supplied else _plain(supplied)
        if isinstance(supplied, Items | Pairs):
            return _UNFIT if self._default or "type" in self._fields else plain(supplied)
        return _scalar(supplied if isinstance(supplied, str) else supplied.text, self._type)


def _plain(supplied: Tree | str) -> Any:
    return supplied if isinstance(supplied, str) else plain(supplied)


def _scalar(text: str, kind: str) -> Any:
    if kind == "string":
        return text
    if kind == "boolean":
        value = as_boolean(text)
        return _UNFIT if value is None else value
    for convert in (int,) if kind == "integer" else (int, float):
        try:
            if abs(number := convert(text)) < float("inf"):
                return number
        except ValueError:
            pass
    return _UNFIT
