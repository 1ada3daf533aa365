"""The properties of a type of resource, and what Heat makes of the values that they are given."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from formup._heat.language.syntax import brief
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

Kind = Literal["string", "integer", "number", "boolean", "map", "list", "any"]
EMPTY_HINT = "; a path in get_param that leads nowhere gives ''"
_EMPTY = {"string": str, "integer": int, "number": int, "boolean": bool, "map": dict, "list": list}


class Property(Struct, frozen=True):
    """The schema of one property: its kind, its default, and the values that it may have."""

    kind: Kind
    default: Any = None
    required: bool = False
    choices: tuple[Any, ...] = ()
    least: int | None = None  # of a number, or of a length
    most: int | None = None
    fields: "Mapping[str, Property] | None" = None  # of a map
    item: "Property | None" = None  # of a list


class BadProperties(InputError):
    """Some properties do not fit their schema. `problems` has each path, message and remedy."""

    def __init__(self, *problems: tuple[str, str, str]) -> None:
        super().__init__(*problems[0][1:])
        self.problems = problems


def read_all(
    schema: Mapping[str, Property], given: dict[str, Any], path: str = ""
) -> dict[str, Any]:
    """Return a value for each property of a schema. Raises BadProperties.

    One that is left out gets its default or None. One that is given as null gets its default or an
    empty value.
    """
    problems = [
        (path + name, f"unknown property '{path}{name}'", suggest(name, schema))
        for name in given
        if name not in schema
    ]
    values = dict.fromkeys(schema)
    for name, wanted in schema.items():
        try:
            if name in given or wanted.default is not None:
                values[name] = _read(wanted, given.get(name), path + name)
            elif wanted.required and not any(f"'{name}'?" in remedy for _, _, remedy in problems):
                problems.append((path + name, f"the property '{path}{name}' is missing", "give it"))
        except BadProperties as error:
            problems += error.problems
    if problems:
        raise BadProperties(*problems)
    return values


def _read(wanted: Property, data: Any, path: str) -> Any:
    if isinstance(data, NotYetKnown):
        return data
    value = converted(wanted.kind, wanted.default if data is None else data, path)
    if wanted.fields is not None:
        value = read_all(wanted.fields, value, f"{path}.")
    if wanted.item:
        value = [_read(wanted.item, item, f"{path}.{n}") for n, item in enumerate(value)]
    if wanted.choices and value not in wanted.choices:
        raise _unfit(path, value, suggest(str(value), wanted.choices))
    if wanted.least is not None or wanted.most is not None:
        size = len(value) if isinstance(value, str | list) else value
        noun = "a length" if isinstance(value, str | list) else "a number"
        if wanted.least is not None and size < wanted.least:
            raise _unfit(path, value, f"give it {noun} of at least {wanted.least}")
        if wanted.most is not None and size > wanted.most:
            raise _unfit(path, value, f"give it {noun} of at most {wanted.most}")
    return value


def converted(kind: Kind, data: Any, path: str) -> Any:
    """Return the data as Heat converts it to a kind. Raises BadProperties."""
    if data is None:
        return _EMPTY[kind]() if kind in _EMPTY else None
    try:
        return _CONVERTERS[kind](data)
    except (ValueError, TypeError, KeyError, OverflowError):
        remedy = f"give {'an' if kind == 'integer' else 'a'} {kind}"
        remedy += EMPTY_HINT if data == "" else ""
        raise _unfit(path, data, remedy) from None


def _unfit(path: str, data: Any, remedy: str) -> BadProperties:
    return BadProperties((path, f"the property '{path}' cannot be {brief(data)}", remedy))


def number(data: Any) -> int | float:
    """Return a number, or the one that a text spells. Raises ValueError or TypeError."""
    if isinstance(data, int | float):
        return data
    try:
        return int(data)
    except ValueError:
        # JSON has no place for what else float() takes.
        return json.loads(json.dumps(float(data), allow_nan=False))  # type: ignore[no-any-return]


def _only(*kinds: type) -> Callable[[Any], Any]:
    def check(data: Any) -> Any:
        if not isinstance(data, kinds):
            raise TypeError
        return data

    return check


def _boolean(data: Any) -> bool:
    return {"true": True, "false": False}[str(_only(bool, str)(data)).lower()]


_CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    "string": lambda data: str(_only(str, int)(data)),
    "integer": int,
    "number": number,
    "boolean": _boolean,
    "map": _only(dict),
    "list": _only(list),
    "any": lambda data: data,
}
