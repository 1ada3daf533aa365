"""A shortcut for the loop that a peer list is made with, where it is given a roster.

It is for a loop that may leave a node out by `!=`, and prints only these: the item, its name or its
address, what does not depend on the item, and text before or after all but the first or the last.
Such a body becomes a *pattern*, which gives each node's text without Jinja.
"""

from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import nodes

from formup._expressions import limits, rosters
from formup._expressions.analysis import chains, dotted_name, filtered
from formup._expressions.plain import output

# A space keeps a name out of users' syntax.
_IS_ROSTER, _SUITS, _PRINTED = "is a roster", "suits a loop", "printed loop"
_AS_OUTPUT = "as output"
_ITEMS = "_items_of_a_loop"
_UNLESS_AT = {"loop.first": "unless first", "loop.last": "unless last"}

# Each piece is a kind and a value: a "text", a "field", an "other" with the pattern for those that
# an inner `if` lets through, or one of `_UNLESS_AT` with a text.
_Pattern = tuple[tuple[str, Any], ...]


class _Unsuited(Exception):
    """The loop does more than a pattern can."""


def with_shortcut(node: nodes.Node) -> nodes.Node:
    """Put the shortcut before a loop that suits it. The loop itself stays, for other lists."""
    if not (isinstance(node, nodes.For) and isinstance(node.target, nodes.Name)):
        return node
    if node.else_ or node.recursive:
        return node
    reader = _LoopReader(node.target.name)
    try:
        if node.test:
            reader.take_test(node.test)
        pattern = reader.pattern(node.body)
    except _Unsuited:
        return node
    items, given = nodes.Name(_ITEMS, "load", lineno=node.lineno), node.iter
    node.iter = items
    suits = nodes.And(filtered(items, _IS_ROSTER), filtered(items, _SUITS, *reader.test))
    printed = filtered(items, _PRINTED, pattern, nodes.Const(bool(node.test)), *reader.test)
    choice = nodes.If(suits, [nodes.Output([printed])], [], [node])
    return nodes.With([nodes.Name(_ITEMS, "param")], [given], [choice]).set_lineno(node.lineno)


class _LoopReader:
    """Reads a loop's parts. Each method raises _Unsuited for what a pattern cannot do."""

    def __init__(self, variable: str) -> None:
        self._variable = variable
        self._fields: dict[str | None, str | None] = {variable: None}
        self._fields |= {f"{variable}.{field}": field for field in rosters.FIELDS}
        self.test: list[nodes.Expr] = []  # the field that is compared, and what with

    def take_test(self, test: nodes.Node) -> None:
        """Note the loop's one test, which leaves a node out."""
        match test:
            case nodes.Compare(expr=left, ops=[nodes.Operand(op="ne", expr=right)]) if (
                not self.test
            ):
                for own, other in ((left, right), (right, left)):
                    if dotted_name(own) in self._fields and self._is_outer(other):
                        self.test = [nodes.Const(self._fields[dotted_name(own)]), other]
                        return
        raise _Unsuited

    def pattern(self, body: list[nodes.Node]) -> nodes.Expr:
        """Return the expression that gives a body's pattern."""
        pieces = (piece for statement in body for piece in self._pieces(statement))
        pairs = [nodes.Tuple([nodes.Const(kind), value], "load") for kind, value in pieces]
        return nodes.Tuple(list(pairs), "load")

    def _pieces(self, node: nodes.Node) -> Iterator[tuple[str, nodes.Expr]]:
        match node:
            case nodes.Output():
                yield from (piece for part in node.nodes for piece in self._pieces(part))
            case nodes.TemplateData():
                yield "text", nodes.Const(node.data)
            case (
                nodes.If(
                    test=nodes.Not(node=end),
                    body=[nodes.Output(nodes=[nodes.TemplateData(data=text)])],
                    elif_=[],
                    else_=[],
                )
                | nodes.CondExpr(
                    test=nodes.Not(node=end),
                    expr1=nodes.Const(value=str(text)),
                    expr2=None | nodes.Const(value=""),
                )
            ) if (name := dotted_name(end)) in _UNLESS_AT:
                yield _UNLESS_AT[name or ""], nodes.Const(text)
            case nodes.If(elif_=[], else_=[]):
                self.take_test(node.test)
                yield "other", self.pattern(node.body)
            case nodes.Expr() if dotted_name(node) in self._fields:
                yield "field", nodes.Const(self._fields[dotted_name(node)] or "name")
            case nodes.Expr() if self._is_outer(node):
                yield "text", filtered(node, _AS_OUTPUT)
            case _:
                raise _Unsuited

    def _is_outer(self, node: nodes.Node) -> bool:
        """Return whether an expression is the same in every round: a constant or a plain name."""
        names = {root.name for root, _ in chains(node)}
        is_plain = isinstance(node, nodes.Const) or dotted_name(node) is not None
        return is_plain and names.isdisjoint({self._variable, "loop"})


def _is_roster(value: Any) -> bool:
    selection = rosters.selection_of(value)
    return selection is not None and rosters.has_nodes(selection)


def _suits(value: Any, *test: Any) -> bool:
    """Return whether the test is one that a roster can make, and leaves any node."""
    selection = rosters.selection_of(value)
    others = rosters.without(selection, *test) if selection and test else selection
    return others is not None and bool(rosters.items(others))


def _printed(value: Any, pattern: _Pattern, is_filter: bool, *test: Any) -> str:
    """Return all that a loop prints. If the test `is_filter`, it is not that of an inner `if`."""
    selection = rosters.selection_of(value)
    assert selection
    others = rosters.without(selection, *test) if test else selection
    assert others
    walked = others if is_filter else selection
    texts = rosters.items(rosters.mapped(walked, pattern, lambda node: _text(pattern, node, ())))
    # That text is right for all nodes but these few.
    all_nodes, last = rosters.items(walked), len(texts) - 1
    apart: dict[int, list[str]] = {0: ["unless first"]}
    apart.setdefault(last, []).append("unless last")
    for place in rosters.left_out(walked, others):
        apart.setdefault(place, []).append("other")
    for place, dropped in apart.items():
        texts[place] = _text(pattern, all_nodes[place], tuple(dropped))
    rosters.use_up(selection)
    return limits.joined_list(texts)


def _text(pattern: _Pattern, node: Any, dropped: tuple[str, ...]) -> str:
    """Return a node's text, without the pieces of the kinds that are `dropped`."""
    return "".join(
        _text(value, node, dropped)
        if kind == "other"
        else node[value]
        if kind == "field"
        else value
        for kind, value in pattern
        if kind not in dropped
    )


FILTERS: dict[str, Callable[..., Any]] = {
    _IS_ROSTER: _is_roster,
    _SUITS: _suits,
    _PRINTED: _printed,
    _AS_OUTPUT: output,
}
