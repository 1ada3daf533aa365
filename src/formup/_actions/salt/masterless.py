"""Finds, in the states that a node is sure to reach, what needs a master.

What hangs on a condition is left to the node (`_runner/hooks/salt_guard.py`).
"""

import contextlib
import fnmatch
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import yaml
from jinja2 import nodes

from formup._actions.salt import dialect
from formup._actions.salt.minion import Minion
from formup._actions.salt.outline import certain_nodes, certain_text
from formup._actions.salt.roots import Roots, beside
from formup._actions.salt.top import Top, merged_entries
from formup._model.diagnostics import Diagnostic, Place, Source
from formup._model.errors import InputError
from formup._runner.hooks.salt_guard import PROBLEM, remedy_for
from formup._source.bundles import content_of

_LARGEST_TEMPLATE = 1 << 20
_MENTION = re.compile(
    rb"\b(?:(?:mine|publish)\.[a-z]|ca_server\b|saltutil\.(?:cmd|runner|wheel)"
    rb"|event\.(?:send|wait|fire_master)|salt\.(?:state|function|runner|parallel_|wheel|wait_for)"
    rb"|(?:salt|event):\s+-)"
)


def needs_master(kind: str, function: str, place: Place | None) -> Diagnostic:
    """Return the refusal of a function of Salt's `states` or `modules`."""
    return Diagnostic(PROBLEM % function, place, remedy_for(kind, function))


def mentions_master(roots: Roots) -> bool:
    """Return whether any file, used or not, looks as if it needed a master."""
    texts = (content_of(e) for e in roots.files.values() if e.size <= _LARGEST_TEMPLATE)
    return any(map(_MENTION.search, texts))


class StateTree:
    """A task's file roots. `own_modules` are those that the tree has in place of Salt's."""

    def __init__(
        self,
        roots: Roots,
        config: Mapping[str, Any],
        excluded: Sequence[Mapping[str, str]],
        own_modules: Collection[str],
    ) -> None:
        self._roots = roots
        self._config = config
        self._excluded = excluded
        self._own_modules = own_modules
        self._found: dict[tuple[str, ...], list[Diagnostic]] = {}

    def mistakes(self, states: Sequence[str], minion: Minion) -> list[Diagnostic]:
        """Return the uses of a master in these states, or else in those of the top file."""
        own = (entry for entry in self._top.candidates(minion) if entry.matches(minion) is True)
        names = tuple(states or (name for entry in own for name in entry.names))
        if names not in self._found:
            self._found[names] = list(dict.fromkeys(self._search(names)))
        return self._found[names]

    @functools.cached_property
    def _top(self) -> Top:
        with contextlib.suppress(KeyError, ValueError, InputError, yaml.YAMLError):
            source = self._roots.source("top.sls")
            entries = merged_entries([(source, dialect.load_yaml(certain_text(source.text)))])
            return Top(entry for entry in entries if entry.environment == "base")
        return Top(())

    def _search(self, patterns: Sequence[str]) -> Iterator[Diagnostic]:
        names = [name for pattern in patterns for name in self._roots.matching(pattern)]
        excluded, reached = list(self._excluded), {}
        for name in names:  # The list grows by the includes.
            path = self._roots.path_of(name)
            if path and path not in reached and (source := self._source(path)):
                declared = self._declarations(source)
                reached[path] = (name, source, declared)
                included = (_absolute(each, name, path) for each in _texts(declared.get("include")))
                names += (found for each in included for found in self._roots.matching(each))
                excluded += map(_arguments, _items(declared.get("exclude")))
        ids = {each.get("id") for each in excluded}
        for path, (name, source, declared) in reached.items():
            if any(fnmatch.fnmatchcase(name, each.get("sls", "")) for each in excluded):
                continue
            if dialect.template_engine(source.text, self._config) == "jinja":
                yield from self._in_template(path, set())
            for key, body in declared.items():
                if key not in ids and key not in ("include", "exclude", "extend"):
                    yield from self._in_state(body, source)

    def _declarations(self, source: Source) -> dict[str, yaml.Node]:
        """Return the parts of an SLS by their ids. One that is no YAML is left to the node."""
        engine = dialect.template_engine(source.text, self._config)
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            if engine in ("", "jinja"):
                root = yaml.compose(certain_text(source.text) if engine else source.text)
                return {key.value: value for key, value in _pairs(root)}
        return {}

    def _in_state(self, body: yaml.Node, source: Source) -> Iterator[Diagnostic]:
        """Yield the mistakes in what one id declares, in any of Salt's three ways to write it."""
        declared = [(body, body)] if isinstance(body, yaml.ScalarNode) else _pairs(body)
        for key, rest in declared:
            function = key.value if "." in key.value else ".".join([key.value, *_texts(rest)][:2])
            place = source.place(key.start_mark.line + 1)
            arguments = {k: v for item in _items(rest) for k, v in _arguments(item).items()}
            yield from self._refused("states", function, place)
            if function in ("module.run", "module.wait"):
                for called in (arguments.get("name", ""), *arguments, *_texts(rest)):
                    yield from self._refused("modules", called, place)
            if arguments.get("template") == "jinja":
                yield from self._in_template(
                    arguments.get("source", "").partition("salt://")[2], set()
                )

    def _in_template(self, path: str, seen: set[str]) -> Iterator[Diagnostic]:
        if path in seen or not (source := self._source(path)):
            return
        seen.add(path)
        for node in certain_nodes(source.text):
            if isinstance(node, nodes.Call):
                called = _dotted(node.node)
                if called.startswith("salt."):
                    yield from self._refused("modules", called[5:], source.place(node.lineno))
            elif isinstance(node, nodes.Import | nodes.FromImport | nodes.Include):
                name = node.template.value if isinstance(node.template, nodes.Const) else ""
                yield from self._in_template(beside(path, str(name)), seen)

    def _refused(self, kind: str, function: str, place: Place) -> Iterator[Diagnostic]:
        is_own = f"{kind}/{function.partition('.')[0]}" in self._own_modules
        if remedy_for(kind, function) and not is_own:
            yield needs_master(kind, function, place)

    def _source(self, path: str) -> Source | None:
        with contextlib.suppress(KeyError, InputError):
            return self._roots.source(path)
        return None


def _absolute(included: str, name: str, path: str) -> str:
    """Return an included name, in which each leading dot goes up one level."""
    levels = len(included) - len(included.lstrip("."))
    parts = [*name.split("."), "init"] if path.endswith("/init.sls") else name.split(".")
    return ".".join([*parts[:-levels], included[levels:]]) if levels else included


def _dotted(node: nodes.Node) -> str:
    """Return `salt.mine.get` for that, and for `salt['mine.get']`."""
    if isinstance(node, nodes.Getattr):
        return f"{_dotted(node.node)}.{node.attr}"
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return f"{_dotted(node.node)}.{node.arg.value}"
    return node.name if isinstance(node, nodes.Name) else "?"


def _pairs(node: yaml.Node | None) -> list[tuple[yaml.ScalarNode, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return [(key, value) for key, value in pairs if isinstance(key, yaml.ScalarNode)]


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _texts(node: yaml.Node | None) -> list[str]:
    return [item.value for item in _items(node) if isinstance(item, yaml.ScalarNode)]


def _arguments(node: yaml.Node) -> dict[str, str]:
    """Return a map's keys, each with its value if that is text."""
    return {k.value: v.value if isinstance(v, yaml.ScalarNode) else "" for k, v in _pairs(node)}
