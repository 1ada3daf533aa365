"""Trees as the tools that follow YAML 1.1 see them: there `no` is false, and `0644` is 420."""

import json
import math
import re
from typing import Any

import yaml

from formup._source.document import CORE_TAG
from formup._source.tree import Items, Pairs, Scalar, Tree

_TYPED = {CORE_TAG + name for name in ("int", "float", "bool", "null")}
_EXPONENT = re.compile(r"-?\d+(\.\d+)?[eE][-+]?\d+")
_RESOLVER = yaml.resolver.Resolver()
_CONSTRUCTOR = yaml.constructor.SafeConstructor()


def _tag(scalar: Scalar) -> str:
    if scalar.tag in _TYPED:
        return scalar.tag
    if scalar.plain and _EXPONENT.fullmatch(scalar.text) and scalar.place.source.text[:1] == "{":
        return CORE_TAG + "float"  # JSON has more ways to write one.
    tag: str = _RESOLVER.resolve(yaml.ScalarNode, scalar.text, (scalar.plain, False))  # type: ignore[no-untyped-call]
    return tag


def scalar_value(scalar: Scalar) -> Any:
    """Return a scalar's value. What JSON cannot hold, such as a date or infinity, stays text."""
    if (tag := _tag(scalar)) not in _TYPED:
        return scalar.text
    try:
        data = _CONSTRUCTOR.yaml_constructors[tag](_CONSTRUCTOR, yaml.ScalarNode(tag, scalar.text))
    except (ValueError, KeyError, IndexError):
        return scalar.text
    return scalar.text if isinstance(data, float) and not math.isfinite(data) else data


def key_of(data: Any) -> str:
    """Return the text that a map's key becomes once it has been through JSON."""
    return data if isinstance(data, str) else json.dumps(data, default=str)


def key_text(key: Scalar) -> str:
    """Return a key as such a tool sends it on in JSON, so that `on` is `true`."""
    return key_of(scalar_value(key))


def entries(tree: Pairs) -> dict[str, Tree]:
    """Return a map's values by key. Keys that are equal in Python, as 1 and `on`, are one."""
    typed = {scalar_value(key): item for key, item in tree.pairs.values()}
    return {key_of(key): item for key, item in typed.items()}


def value(tree: Tree) -> Any:
    """Return a tree as the plain data that such a tool would load."""
    if isinstance(tree, Scalar):
        return scalar_value(tree)
    if isinstance(tree, Items):
        return [value(item) for item in tree.items]
    return {key: value(item) for key, item in entries(tree).items()}


def as_yaml(tree: Tree) -> str:
    """Return text that such a tool reads as it would have read the original."""
    text: str = yaml.serialize(_node(tree), allow_unicode=True, width=1 << 30)
    return text


def _node(tree: Tree) -> yaml.Node:
    if isinstance(tree, Scalar):
        return yaml.ScalarNode(_tag(tree), tree.text, style=None if tree.plain else '"')
    if isinstance(tree, Items):
        return yaml.SequenceNode(CORE_TAG + "seq", [_node(item) for item in tree.items])
    return yaml.MappingNode(
        CORE_TAG + "map", [(_node(k), _node(v)) for k, v in tree.pairs.values()]
    )
