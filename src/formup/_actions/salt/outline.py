"""The part of a Jinja template that counts whatever its variables are."""

import re
from collections.abc import Iterator

import jinja2
from jinja2 import nodes

from formup._actions.salt import dialect

_TAG = re.compile(r"(\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\})", re.DOTALL)
_STATEMENT = re.compile(r"\{%[-+]?\s*(\w*)")
_BLOCKS = ("if", "for", "macro", "call", "filter", "load_yaml", "load_json", "load_text")
_ENDS = ("endif", "endfor", "endmacro", "endcall", "endfilter", "endload", "endset")
# The fields of a node that are evaluated whenever it is. Any other node has only such fields.
_CERTAIN_FIELDS: dict[type[nodes.Node], tuple[str, ...]] = {
    nodes.If: ("test",),
    nodes.CondExpr: ("test",),
    nodes.For: ("iter",),
    nodes.And: ("left",),
    nodes.Or: ("left",),
    nodes.Macro: (),
    nodes.CallBlock: ("call",),
}


def certain_text(template: str) -> str:
    """Return the text outside conditions and loops, with a word for each expression.

    Its lines keep their numbers.
    """
    pieces, depth = [], 0
    for number, piece in enumerate(_TAG.split(template)):
        is_tag, statement = number % 2, _STATEMENT.match(piece)
        if is_tag and statement:
            depth += statement[1] in _BLOCKS or (statement[1] == "set" and "=" not in piece)
            depth -= statement[1] in _ENDS
        if is_tag or depth:
            word = f"expression{number}" if piece.startswith("{{") and not depth else ""
            pieces.append(word + "\n" * piece.count("\n"))
        else:
            pieces.append(piece)
    return "".join(pieces)


def certain_nodes(template: str) -> Iterator[nodes.Node]:
    """Yield the nodes that every rendering evaluates. A faulty template has none."""
    try:
        waiting: list[nodes.Node] = [
            jinja2.Environment(extensions=dialect.EXTENSIONS).parse(template)
        ]
    except (jinja2.TemplateError, RecursionError):
        return
    while waiting:
        node = waiting.pop()
        yield node
        waiting += node.iter_child_nodes(only=_CERTAIN_FIELDS.get(type(node)))
