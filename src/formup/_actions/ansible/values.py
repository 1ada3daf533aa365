"""Works out what an expression of a playbook may come to, so that its files can be found.

A variable may have any of the values that it is given anywhere. What only a run can tell is `ANY`.
"""

import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes

from formup._actions.ansible.outline import ANY, HERE
from formup._actions.ansible.syntax import is_templated
from formup._model.values import as_text

_ENVIRONMENT = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
_MOST_VALUES = 500
_MOST_COMBINED = 60
_DEEPEST = 40
_LOOKUP_FUNCTIONS = ("lookup", "query", "q")
_KEEPING_FILTERS = re.compile(
    r"list|sort|unique|flatten|(select|reject)(attr)?|string|trim|realpath"
)
_TEXT_FILTERS: dict[str, Callable[[str], str]] = {
    "lower": lambda text: text if HERE in text else text.lower(),
    "basename": os.path.basename,
    "dirname": lambda text: f"{text}/.." if text.endswith(HERE) else os.path.dirname(text),
}


@functools.lru_cache(maxsize=4096)
def parsed(text: str) -> nodes.Template | None:
    """Return the syntax tree of a template, or None if it is faulty, which Ansible will tell."""
    try:
        return _ENVIRONMENT.parse(text)
    except (jinja2.TemplateError, RecursionError):
        return None


def is_lookup(node: nodes.Node) -> bool:
    """Return whether a node calls a lookup, under any of its names."""
    is_call = isinstance(node, nodes.Call) and node.args and isinstance(node.node, nodes.Name)
    return bool(is_call) and node.node.name in _LOOKUP_FUNCTIONS  # type: ignore[attr-defined]


class Values:
    """Evaluates expressions at one place. Each result is a list of all values that it may have.

    `variable` gives a variable's values as they are written. `lookup` gives what a lookup finds,
    for its name and its terms.
    """

    def __init__(
        self,
        variable: Callable[[str], list[Any]],
        lookup: Callable[[str, list[Any], "Values"], list[Any]],
    ) -> None:
        self._variable = variable
        self._lookup = lookup
        self._known: dict[str, list[Any]] = {}
        self._depth = 0

    def texts(self, written: Any) -> list[str]:
        """Return the texts that a value may be, or may hold in lists at any depth."""
        return [each for each in self.flat(written) if isinstance(each, str)]

    def flat(self, written: Any) -> list[Any]:
        """Return the texts and maps that a value may be, or may hold in lists at any depth."""
        if self._depth > _DEEPEST:
            return [ANY]
        self._depth += 1
        found: list[Any] = []
        for value in self.resolved(written):
            found += (
                (e for v in value for e in self.flat(v)) if isinstance(value, list) else [value]
            )
        self._depth -= 1
        return _bounded(found)

    def resolved(self, written: Any) -> list[Any]:
        """Return a written value's values. Those in a list or a map stay as they are."""
        if isinstance(written, list | dict):
            return [written]
        text = as_text(written)
        if not is_templated(text):
            return [text]
        if text not in self._known:
            self._known[text] = [ANY]  # So it is for a variable that names itself.
            template = parsed(text.strip()) if self._depth <= _DEEPEST else None
            self._depth += 1
            self._known[text] = self._body(template.body) if template else [ANY]
            self._depth -= 1
        return self._known[text]

    def terms(self, call: nodes.Call) -> list[Any]:
        """Return the terms of a lookup's call. Its options, if it has any, are a map among them."""
        options = {pair.key: self.of(pair.value) for pair in call.kwargs}
        terms: list[Any] = [self.of(each) for each in (*call.args[1:], call.dyn_args) if each]
        return [{"files": terms} | options] if options.keys() & {"files", "paths"} else terms

    def of(self, node: nodes.Node) -> list[Any]:
        """Return the values of an expression."""
        return _bounded(self._of(node)) or [ANY]

    def _of(self, node: nodes.Node) -> Iterable[Any]:
        match node:
            case nodes.Const(value=value) | nodes.TemplateData(data=value):
                return [as_text(value)]
            case nodes.Name(name=name):
                return (each for written in self._variable(name) for each in self.resolved(written))
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return [[self.of(item) for item in items]]
            case nodes.Dict(items=pairs):
                return [{as_text(self.of(pair.key)[0]): self.of(pair.value) for pair in pairs}]
            case nodes.Add(left=left, right=right):
                return self._joined([left, right])
            case nodes.Concat(nodes=parts) | nodes.Output(nodes=parts):
                return self._joined(parts)
            case nodes.CondExpr(expr1=first, expr2=second) | nodes.Or(left=first, right=second):
                return self.of(first) + (self.of(second) if second else [""])
            case nodes.Getattr(node=holder, attr=key):
                return self._members(self.of(holder), [key])
            case nodes.Getitem(node=holder, arg=subscript):
                return self._members(self.of(holder), self.texts(self.of(subscript)))
            case nodes.Filter(node=nodes.Node() as subject, name=name, args=arguments):
                return self._filtered(subject, name.rpartition(".")[2], arguments)
            case nodes.Call(args=[first, *_]) if is_lookup(node):
                names, terms = self.texts(self.of(first)), self.terms(node)
                return (each for name in names for each in self._lookup(name, terms, self))
        return [ANY]

    def _body(self, body: list[nodes.Node]) -> list[Any]:
        return self._joined(body) if body else [""]

    def _joined(self, parts: list[Any]) -> list[Any]:
        """Return the values of parts in a row, which are texts, or else lists that are added."""
        choices = [self.of(part) for part in parts]
        if len(choices) == 1:
            return choices[0]
        if any(isinstance(each, list) for choice in choices for each in choice):
            return [choices]
        texts = ([each if isinstance(each, str) else ANY for each in choice] for choice in choices)
        return combined("", texts)

    def _members(self, holders: list[Any], keys: list[str]) -> Iterator[Any]:
        """Yield what the holders have under these keys. Of a list, any item may be meant."""
        for holder in holders:
            if isinstance(holder, list):
                items = self.flat(holder)
                is_index = all(key.lstrip("-").isdigit() or ANY in key for key in keys)
                yield from items if is_index else self._members(items, keys)
            elif isinstance(holder, Mapping):
                for key in holder if any(ANY in key for key in keys) else holder.keys() & keys:
                    yield from self.resolved(holder[key])
            elif ANY in holder:
                yield ANY

    def _filtered(self, subject: nodes.Node, name: str, arguments: list[Any]) -> Iterable[Any]:
        if name == "ternary":
            return (value for argument in arguments for value in self.of(argument))
        if name in ("default", "d"):
            return self.of(subject) + (self.of(arguments[0]) if arguments else [""])
        if _KEEPING_FILTERS.fullmatch(name) or name == "mandatory":
            return self.of(subject)
        if name in ("first", "last", "random"):
            return self.flat(self.of(subject))
        if name in _TEXT_FILTERS:
            return map(_TEXT_FILTERS[name], self.texts(self.of(subject)))
        if name == "dict2items":
            return self.entries(self.of(subject))
        if name == "path_join" and isinstance(subject, nodes.List | nodes.Tuple):
            parts = (self.texts(self.of(item)) for item in subject.items)
            return combined("/", parts)
        return [ANY]

    def entries(self, written: Any) -> Iterator[Any]:
        """Yield a map's entries as `with_dict` gives them."""
        for value in self.flat(written):
            is_map = isinstance(value, dict)
            yield from ({"key": k, "value": v} for k, v in value.items()) if is_map else [ANY]


def combined(separator: str, parts: Iterable[list[str]]) -> list[str]:
    """Return each way to join one text of each part. Of too many, the widest part is unknown."""
    choices = list(map(list, parts))
    while math.prod(map(len, choices)) > _MOST_COMBINED:
        widest = max(choices, key=len)
        start = os.path.commonprefix(widest)  # noqa: RUF071 - These are texts, not whole paths.
        widest[:] = [re.sub(f"^{HERE}[^{HERE}]*$", "", start) + ANY]
    return list(dict.fromkeys(map(separator.join, itertools.product(*choices))))


def _bounded(values: Iterable[Any]) -> list[Any]:
    """Return the values without repeats. Those beyond a limit count as one that is unknown."""
    taken = list(itertools.islice(values, _MOST_VALUES + 1))
    distinct = {each if isinstance(each, str) else id(each): each for each in taken}
    return [*distinct.values(), ANY] if len(taken) > _MOST_VALUES else list(distinct.values())
