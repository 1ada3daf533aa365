"""The `yaql` function. The library takes long to load, so only a template that has one pays."""

import functools
import string
import warnings
from typing import Any

import yaql
from yaql.language import exceptions, specs, yaqltypes

from formup._heat.language import cpu_limit
from formup._model.errors import InputError
from formup._source.yaml11 import key_of

# Far above Heat's own, which TripleO has to raise. An endless sequence still ends.
_LIMITS = {"yaql.limitIterators": 1_000_000, "yaql.memoryQuota": 256 << 20}


@specs.parameter("text", yaqltypes.String())  # type: ignore[untyped-decorator]
@specs.name("format")  # type: ignore[untyped-decorator]
@specs.extension_method  # type: ignore[untyped-decorator]
def _format(text: str, *arguments: Any, **named: Any) -> str:
    """Format a text as yaql 2 did, but only by position and by name. TripleO needs it.

    yaql 3 dropped the function, since fields such as {0.__class__} reach into Python.
    """

    class Plain(string.Formatter):
        def get_field(self, name: str, args: Any, kwargs: Any) -> Any:
            return self.get_value(int(name) if name.isdecimal() else name, args, kwargs), name

    return Plain().vformat(text, arguments, named)


@functools.cache
def _engine() -> tuple[Any, Any]:
    with warnings.catch_warnings(action="ignore"):
        context = yaql.create_context()
        context.register_function(_format)
        return yaql.YaqlFactory().create(_LIMITS), context


@functools.cache
def _statement(expression: str) -> Any:
    return _engine()[0](expression)


def parsed(expression: Any) -> Any:
    """Return an expression's statement, which is parsed only once. Raises InputError."""
    if not isinstance(expression, str):
        raise InputError("the expression is not text", "put it in quotes")
    try:
        return _statement(expression)
    except (exceptions.YaqlException, RecursionError) as error:
        raise InputError(f"bad expression: {error}", "correct it") from None


def query(arguments: dict[str, Any], version: str) -> Any:
    """Return the result of a `yaql` call as plain data. Raises InputError."""
    statement = parsed(arguments["expression"])
    try:
        data = {"data": arguments.get("data", {})}
        with cpu_limit.bounded():
            return _plain(statement.evaluate(data, _engine()[1].create_child_context()))
    except Exception as error:
        why = str(error).partition("\n")[0] or type(error).__name__
        # The library quotes its data, of which a part would be too little for the mask.
        why = why if len(why) < 300 else type(error).__name__
        raise InputError(f"the expression failed: {why}", "correct it, or its data") from None


def _sort_key(item: Any) -> tuple[str, Any]:
    return str(type(item)), item if isinstance(item, int | float) else str(item)


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key_of(key): _plain(item) for key, item in data.items()}
    if isinstance(data, set | frozenset):
        # The order of a set differs from one process to the next, which would be a change.
        return sorted(map(_plain, data), key=_sort_key)
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if data is None or isinstance(data, str | int | float):
        return data
    return data.isoformat() if hasattr(data, "isoformat") else str(data)
