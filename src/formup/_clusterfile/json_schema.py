"""Describes formup's files to editors, as JSON Schema.

formup reads a scalar's text, but a validator sees what its own YAML parser has made of that.
So the schema takes every value that good text can turn into, even where bad text can too.
"""

import re
from typing import Any, Literal, TypeAlias

from formup._actions.registry import plugin_keys
from formup._clusterfile.schema import CLUSTER, INCLUDED, INVENTORY, MADE, SERVICE, TASK
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._source import shapes
from formup._source.plugins import PROVIDERS, installed
from formup._source.shapes import Key, Numbers, Record, Shape
from formup._source.tree import Items, Pairs, Scalar

_Schema: TypeAlias = dict[str, Any]

_FILES = {"cluster": CLUSTER, "included": INCLUDED, "service": SERVICE, "nodes": INVENTORY}
_LINK = re.compile(r"\[([^\[\]]+)\]\([^()]+\)")


def schema(kind: Literal["cluster", "included", "service", "nodes"] = "cluster") -> dict[str, Any]:
    """Return the JSON Schema (draft-07) of a kind of file, with the actions installed here."""
    if not isinstance(kind, str) or kind not in _FILES:
        raise InputError(f"there is no schema for {kind!r}", suggest(str(kind), _FILES))
    root = _FILES[kind]
    document = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"formup {kind} file",
        # Only a service may be an empty file.
        **(_value(root) if root is SERVICE else _map(root)),
    }
    if "tasks" in root.keys:
        document["definitions"] = {"task": _task()}
    return document


def _task() -> _Schema:
    added = {name: key for name, key in plugin_keys().items() if name not in TASK.keys}
    return _map(Record({**TASK.keys, **added}))


def _value(shape: Shape) -> _Schema:
    """Return a shape as one flat schema, since in an `anyOf` an editor has to guess the mistake.

    That works because each keyword bears on one type, but for `enum`.
    """
    if shape is TASK:
        return {"$ref": "#/definitions/task"}
    if isinstance(shape, shapes.Anything):
        return {}
    if isinstance(shape, shapes.Templated):
        return _or_expressions(_value(shape.shape))
    parts = [part for kind in (Scalar, Items, Pairs) if (part := _of_kind(shape, kind))]
    if isinstance(shape, Record | shapes.MapOf):
        parts.append({"type": ["null"]})
    if len(parts) > 1 and any("enum" in part for part in parts):
        return {"anyOf": parts}
    flat = {keyword: value for part in parts for keyword, value in part.items()}
    return flat | {"type": [name for part in parts for name in part["type"]]}


def _or_expressions(schema: _Schema) -> _Schema:
    """Return a schema in which every value may also be text with an expression."""
    if "$ref" in schema or not schema:
        return schema
    inner = dict(schema)
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            inner[keyword] = _or_expressions(schema[keyword])
    if "anyOf" in schema:
        inner["anyOf"] = [_or_expressions(each) for each in schema["anyOf"]]
    if "propertyNames" in schema:
        inner["propertyNames"] = _or_expressions(schema["propertyNames"])
    if "properties" in schema:
        inner["properties"] = {k: _or_expressions(v) for k, v in schema["properties"].items()}
    notes: _Schema = {k: inner.pop(k) for k in ("description", "markdownDescription") if k in inner}
    return {**notes, "if": {"type": "string", "pattern": r"\{[{%]"}, "else": inner}


def _of_kind(shape: Shape, kind: type) -> _Schema | None:
    if isinstance(shape, shapes.Either):
        first = next((each for each in shape.shapes if kind in each.kinds), None)
        return _of_kind(first, kind) if first else None
    if kind not in shape.kinds:
        return None
    if kind is Pairs:
        return _map(shape)
    if kind is Items:
        items = {"items": _value(shape.item)} if isinstance(shape, shapes.ListOf) else {}
        return {"type": ["array"], **items}
    return _scalar(shape)


def _scalar(shape: Shape) -> _Schema:
    if isinstance(shape, shapes.ListOf):
        lone = _of_kind(shape.item, Scalar) or {"type": []}
        lone["type"] = list(dict.fromkeys([*lone["type"], "null"]))
        return lone | ({"enum": [*lone["enum"], None]} if "enum" in lone else {})
    if isinstance(shape, shapes.Choice):
        return {"type": ["string"], "enum": list(shape.words)}
    if isinstance(shape, shapes.Parsed):
        return _spelled(shape, shape.numbers)
    if isinstance(shape, shapes.Text):
        return _spelled(shape, Numbers()) | ({} if shape.empty else {"minLength": 1})
    return {"type": ["string", "number", "boolean", "null"]}


def _spelled(shape: shapes.Text | shapes.Parsed, numbers: Numbers | None) -> _Schema:
    types = ["string"]
    limits = {}
    if numbers:
        types.append("integer" if numbers.whole else "number")
        limits = {
            "minimum": numbers.least,
            "exclusiveMinimum": numbers.above,
            "maximum": numbers.most,
        }
    for name, word in (("boolean", "true"), ("null", "null")):
        if not shape.pattern or re.fullmatch(shape.pattern, word):
            types.append(name)
    return {
        "type": types,
        **{keyword: limit for keyword, limit in limits.items() if limit is not None},
        **(_pattern(shape.pattern, shape.expected) if shape.pattern else {}),
    }


def _pattern(pattern: str, expected: str) -> _Schema:
    return {"pattern": f"^(?:{pattern})$", "patternErrorMessage": f"Write {expected}."}


def _map(shape: Shape) -> _Schema:
    described: _Schema = {"type": ["object"]}
    if isinstance(shape, Record):
        described["properties"] = {name: _property(key) for name, key in shape.keys.items()}
        for name in sorted(installed(PROVIDERS)) if shape is MADE else ():
            described["properties"].setdefault(name, {})
        described["additionalProperties"] = False
        if shape.required:
            described["required"] = list(shape.required)
    elif isinstance(shape, shapes.MapOf):
        described["additionalProperties"] = _value(shape.value)
        if shape.key.pattern:
            described["propertyNames"] = _pattern(f"<<|{shape.key.pattern}", shape.key.expected)
    else:
        return described
    # YAML 1.2 has no merges, so some validators see `<<` as a key.
    return described | {"patternProperties": {"^<<$": {"type": ["object", "array"]}}}


def _property(key: Key) -> _Schema:
    markdown = _LINK.sub(r"\1", key.meaning)
    return {
        "description": markdown.replace("**", ""),
        "markdownDescription": markdown,
        **_value(key.shape),
    }
