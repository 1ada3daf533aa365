"""Guards Jinja's truth tests against text such as `no`, which Jinja takes for true.

No message here quotes a value, since it may be a secret.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context

from formup._expressions.analysis import dotted_name, filtered
from formup._expressions.views import Pending
from formup._model.errors import InputError
from formup._model.values import spelled_truth

# The filters and tests that stand in for Jinja's own. A space keeps a name out of users' syntax.
_TESTED = "tested for truth"
_COMPARED = "compared with"
_AS_BOOLEAN = "taken as a boolean"

_COMPARISONS = ("eq", "ne", "in", "notin")
# `sameas` is left as it is, for templates that tell booleans from text on purpose.
_EQUALITY_TESTS = ("==", "eq", "equalto", "!=", "ne")
# The arguments that a filter tests for truth, in their positions.
_FLAGS = {
    **dict.fromkeys(("default", "d"), ("", "boolean")),
    **dict.fromkeys(("unique", "min", "max"), ("case_sensitive",)),
    "sort": ("reverse", "case_sensitive"),
    "dictsort": ("case_sensitive", "", "reverse"),
    "groupby": ("", "", "case_sensitive"),
    "indent": ("", "first", "blank"),
    "truncate": ("", "killwords"),
    "wordwrap": ("", "break_long_words", "", "break_on_hyphens"),
    "filesizeformat": ("binary",),
    "urlize": ("", "nofollow"),
    "xmlattr": ("autospace",),
    "regex_replace": ("", "", "ignorecase", "multiline"),
    # These take their flags only by name. A map or a pattern in those positions passes the guard.
    "combine": ("recursive",),
    "regex_search": ("", "ignorecase", "multiline"),
}


def install(environment: jinja2.Environment) -> None:
    """Guard the filters and tests that judge truth."""
    filters: dict[str, Any] = environment.filters
    tests: dict[str, Any] = environment.tests
    filters.update({"default": _default, "d": _default})
    filters.update({_TESTED: _tested, _COMPARED: _compared})
    tests.update({_TESTED: _tested_item, _AS_BOOLEAN: to_boolean})
    for name, test_at in (("select", 0), ("reject", 0), ("selectattr", 1), ("rejectattr", 1)):
        filters[name] = _guarded_selection(filters[name], test_at)
    for name in _EQUALITY_TESTS:
        tests[name] = _guarded_equality(tests[name])
    is_same = _guarded_equality(operator.is_)
    tests["true"] = lambda value: is_same(value, True)
    tests["false"] = lambda value: is_same(value, False)
    tests["in"] = lambda value, seq: _compared(value, "in", seq)


def guarded(node: nodes.Node) -> nodes.Node:
    """Guard the truth tests that a node makes itself, and return it or its replacement."""
    match node:
        case nodes.If() | nodes.CondExpr() | nodes.For() if node.test:
            node.test = _guard(node.test)
        case nodes.And() | nodes.Or():
            # The right side is not tested but handed on, as in `port or 'off'`.
            node.left = _guard(node.left)
        case nodes.Not():
            node.node = _guard(node.node)
        case nodes.Filter() if flags := _FLAGS.get(node.name):
            for index, flag in enumerate(flags[: len(node.args)]):
                node.args[index] = _guard(node.args[index]) if flag else node.args[index]
            for keyword in node.kwargs:
                keyword.value = _guard(keyword.value) if keyword.key in flags else keyword.value
        case nodes.Compare(expr=left, ops=[operand]) if operand.op in _COMPARISONS:
            if _may_be_a_flag(left) and _may_be_a_flag(operand.expr):
                return filtered(left, _COMPARED, nodes.Const(operand.op), operand.expr)
    return node


def _guard(test: Any) -> Any:
    if isinstance(test, nodes.Compare | nodes.Test | nodes.Not):
        return test
    # What an `and` or an `or` hands on unguarded is its right side.
    name = dotted_name(test.right if isinstance(test, nodes.And | nodes.Or) else test)
    return filtered(test, _TESTED, nodes.Const(name))


def _may_be_a_flag(node: nodes.Expr) -> bool:
    return not isinstance(node, nodes.Const) or _is_flag(node.value)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and spelled_truth(value) is not None)


def to_boolean(value: Any) -> Any:
    """Convert as Ansible's `bool` does, but refuse what that takes for false without knowing it."""
    if isinstance(value, Pending):
        return value
    if value is None or value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (flag := spelled_truth(value) if value else False) is not None:
        return flag
    raise InputError(
        "'bool' is given a value that is neither true nor false",
        "give it true, yes, on or 1, or else false, no, off or 0",
    )


def _tested(value: Any, name: str | None = None) -> Any:
    if isinstance(value, str) and spelled_truth(value) is False:
        subject = f"'{name}'" if name else "a value that is tested here"
        raise InputError(
            f"{subject} is text that spells false, and any text would count as true",
            f"write '{name or '(...)'} | bool'; to ask whether text is empty, compare it with ''",
        )
    return value


def _tested_item(value: Any) -> bool:
    if isinstance(value, str) and spelled_truth(value) is False:
        raise InputError(
            "an item is text that spells false, and any text would count as true",
            "name 'bool' as the test, as in select('bool') or selectattr('KEY', 'bool');"
            " to drop empty text, write reject('eq', '')",
        )
    return bool(value)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    if isinstance(value, jinja2.Undefined) or (boolean and not _tested(value)):
        return default_value
    return value


def _guarded_selection(select: Callable[..., Any], test_at: int) -> Callable[..., Any]:
    @jinja2.pass_context
    def selection(context: Context, items: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == test_at:
            args = (*args, _TESTED)
        elif args[test_at:] == ("bool",):
            args = (*args[:test_at], _AS_BOOLEAN)
        return select(context, items, *args, **kwargs)

    return selection


def _guarded_equality(test: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def equality(value: Any, other: Any) -> Any:
        _refuse_lookalikes(value, other)
        return test(value, other)

    return equality


def _compared(left: Any, relation: str, right: Any) -> Any:
    if relation in ("eq", "ne"):
        if type(left) is bool or type(right) is bool:  # Saves a call in loops over all nodes.
            _refuse_lookalikes(left, right)
        return left == right if relation == "eq" else left != right
    items = list(right) if isinstance(right, Iterator) else right
    is_found = left in items
    if not is_found and isinstance(items, list | tuple) and _is_flag(left):
        for item in items:
            _refuse_lookalikes(left, item)
    return is_found if relation == "in" else not is_found


def _refuse_lookalikes(left: Any, right: Any) -> None:
    """Refuse a boolean beside text that spells it, since the two would count as different."""
    text, flag = (left, right) if isinstance(left, str) else (right, left)
    if isinstance(flag, bool) and isinstance(text, str) and spelled_truth(text) is flag:
        raise InputError(
            "a boolean is compared with text that spells it, and the two are never equal",
            "put '| bool' after the text, as in: (x | bool) == false;"
            " to tell the two apart, write: x is sameas false",
        )
