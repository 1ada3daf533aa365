"""Gives each parameter its value."""

import os
import random
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._model import masking
from formup._model.diagnostics import Diagnostics, Place, Source, suggest
from formup._model.errors import InputError
from formup._model.values import Value, as_boolean, as_text, is_unicode
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.text import decode, read_bytes
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, plain, tree_of, typed

_ALPHABET = string.ascii_letters + string.digits
_INFERRED = {str: "string", bool: "boolean", list: "list", dict: "map"}
_EXAMPLES: dict[str | None, str] = {
    "list": ", like [a, b]",
    "map": ", like {a: 1}",
    "string": ", in UTF-8",
}
_UNFIT = object()


class Given(Struct, frozen=True):
    """Values from outside the cluster file."""

    assignments: Mapping[str, Any] = {}  # text from -P, or a program's data
    files: Sequence[Path] = ()  # -e
    env: Mapping[str, str] = {}
    settled: Mapping[str, Any] | None = None  # those of an earlier run, in place of all else


class Params(Struct):
    """A parameter that is declared but in neither map has had its mistake reported."""

    declared: set[str] = set()
    values: dict[str, Value] = {}
    to_generate: dict[str, tuple[int, bool]] = {}  # length, and whether it is secret
    aliases: dict[str, str] = {}  # a service's parameter, to the cluster's that sets it

    def hide(self, name: str) -> None:
        if name in self.values:
            self.values[name] = masking.secret(self.values[name].data)

    def visible(self, service: str | None) -> dict[str, str]:
        """The names that a task sees, and the parameter that each stands for."""
        names = {name: name for name in sorted(self.declared)}
        prefix = f"{service}."
        own = {n.removeprefix(prefix): n for n in names if service and n.startswith(prefix)}
        return names | own

    def with_generated(self, stored: Mapping[str, str]) -> tuple[dict[str, Value], dict[str, str]]:
        """All values, and those of them that have to be remembered."""
        values, generated = dict(self.values), {}
        for name, (length, hidden) in self.to_generate.items():
            text = stored.get(name) or "".join(random.SystemRandom().choices(_ALPHABET, k=length))
            generated[name] = text
            values[name] = masking.secret(text) if hidden else Value.public(text)
        values |= {name: values[other] for name, other in self.aliases.items() if other in values}
        return values, generated


def read_params(
    entries: list[tuple[Scalar, Any]],
    services: Mapping[str, list[tuple[Scalar, Any]]],
    given: Given,
    base: Path,
    diagnostics: Diagnostics,
) -> Params:
    """A service's parameter `x` is `SERVICE.x`. Where that is not set, a plain `x` sets it."""
    own = {key.text for key, _ in entries}
    declarations = [(key.text, key, entry) for key, entry in entries]
    for service, its in services.items():
        declarations += [(f"{service}.{key.text}", key, entry) for key, entry in its]
    params = Params({name for name, _, _ in declarations})
    known = params.declared | {key.text for _, key, _ in declarations}
    supplied = _supplied(given, known, diagnostics)
    for name, key, _ in declarations:
        for alias in (name, key.text):
            if not isinstance(supplied.get(alias, ""), str | Tree):
                supplied[alias] = tree_of(supplied[alias], key.place)
    for name, key, entry in declarations:
        of_service = name != key.text
        if of_service and name in own:
            continue
        fields = entry if isinstance(entry, Fields) else Fields.of(key.place, default=entry)
        param = _Param(name, key, fields, diagnostics)
        if given.settled is not None and name in given.settled:
            param.keep(params, given.settled[name])
        elif of_service and key.text in own and name not in supplied:
            params.aliases[name] = key.text
            if param.is_secret:
                params.hide(key.text)
        else:
            try:
                param.settle(params, supplied.get(name, supplied.get(key.text)), given.env, base)
            except InputError as error:
                if not fields.flawed:
                    diagnostics.add(*error.diagnostics)
    return params


def _supplied(given: Given, declared: set[str], diagnostics: Diagnostics) -> dict[str, Any]:
    found: list[tuple[str, Place | None, Any]] = []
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
    # A key with nothing after it gives nothing. Above all, it gives no empty password.
    return {name: value for name, _, value in found if not is_null(value)}


def _values(path: Path, declared: set[str], diagnostics: Diagnostics) -> list[tuple[Scalar, Tree]]:
    tree = parse(decode(read_bytes(path, None), path, quotable=False), diagnostics)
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
    def __init__(self, name: str, key: Scalar, fields: Fields, diagnostics: Diagnostics) -> None:
        self._name = name
        self._place = key.place
        self._fields = fields
        self.is_secret: bool = fields.get("secret", "generate" in fields)
        self._default: Tree | None = fields.get("default")
        inferred = _INFERRED.get(type(plain(self._default))) if self._default else "string"
        self._type: str | None = fields.get("type", inferred)
        default = self._default
        is_word = isinstance(default, Scalar) and default.plain and inferred == "string"
        if default and is_word and "type" not in fields and as_boolean(plain(default)) is not None:
            message = f"this is the text '{plain(default)}', and in an expression any text is true"
            diagnostics.warn(message, default.place, "write true or false, or put it in quotes")

    def keep(self, params: Params, data: Any) -> None:
        params.values[self._name] = masking.secret(data) if self.is_secret else Value.public(data)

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
            params.to_generate[self._name] = (fields["generate"], self.is_secret)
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
        self.keep(params, self._checked(supplied))

    def _from_outside(self, env: Mapping[str, str], base: Path) -> str | None:
        # CI systems set a missing secret to nothing, which must not become the password.
        if text := env.get(self._fields.text("env") or ""):
            return text
        if name := self._fields.text("file"):
            path = base / os.path.expanduser(name)
            if path.exists() or not (self._default or "generate" in self._fields):
                source = decode(read_bytes(path, self._fields.place("file")), path, quotable=False)
                return source.text.removesuffix("\n")
        return None

    def _checked(self, supplied: Tree | str) -> Any:
        place = self._place if isinstance(supplied, str) else supplied.place
        data = self._convert(supplied)
        text = supplied if isinstance(supplied, str) else as_text(plain(supplied))
        shown = "this value" if self.is_secret else f"'{text[:60]}'"
        if data is _UNFIT or not is_unicode(text):
            raise InputError(
                f"parameter '{self._name}' cannot be {shown}",
                f"give a value of type {self._type or 'string'}{_EXAMPLES.get(self._type, '')}",
                place,
            )
        choices = [self._convert(choice) for choice in self._fields.get("choices", ())]
        if choices and data not in choices:
            words = [as_text(choice) for choice in choices if choice is not _UNFIT]
            remedy = "choose one of its 'choices'" if self.is_secret else suggest(text, words)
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
