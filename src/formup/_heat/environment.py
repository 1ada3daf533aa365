"""The environment files of a stack, merged."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._heat.files.library import TEMPLATE_SUFFIXES, FileLibrary, normal
from formup._heat.language.parameters import LIST, Parameter
from formup._heat.mistakes import reporting
from formup._heat.randoms import VALUE_SUFFIX
from formup._heat.registry import Entries, ResourceRegistry
from formup._model.diagnostics import Command, Diagnostic, Diagnostics, Place, suggest
from formup._model.errors import InputError
from formup._model.values import as_text
from formup._source import yaml11
from formup._source.tree import Pairs, Scalar, Tree, is_null

_STRATEGIES = ("overwrite", "merge", "deep_merge")
_MAPS = ("parameters", "parameter_defaults", "resource_registry", "parameter_merge_strategies")
_SECTIONS = (*_MAPS, "encrypted_param_names", "event_sinks")


class Setting(Struct, frozen=True):
    """A value that is given for a parameter, with how it merges with the one before."""

    value: Any
    place: Place | None  # None for -P
    strategy: str = "overwrite"


class Environment:
    """What a stack's environment files say: values, defaults and the resource registry.

    The files are read in order, and their mistakes go to the diagnostics.
    """

    def __init__(
        self, paths: Sequence[Path], library: FileLibrary, diagnostics: Diagnostics
    ) -> None:
        self._library = library
        self._diagnostics = diagnostics
        # How values merge depends on the type of the parameter that gets them.
        self.parameters: dict[str, list[Setting]] = {}
        self.defaults: dict[str, list[Setting]] = {}
        self.random_strings: dict[str, str] = {}  # the values that are given, by PATH.value
        self._strategies: dict[str, str] = {}
        self._entries: Entries = {}
        for path in map(normal, paths):
            with reporting(diagnostics):
                self._read(path, library.environment(path))
        resources = self._entries.pop("resources", {})
        by_resource = resources if isinstance(resources, dict) else {}
        self.registry = ResourceRegistry(self._entries, by_resource)

    def assign(self, assignments: Mapping[str, Any]) -> None:
        """Set the parameters that were given with -P, in place of what the files give them."""
        self.parameters |= {name: [Setting(text, None)] for name, text in assignments.items()}

    def take_random_strings(self, declared: Collection[str]) -> None:
        """Set apart the values that are for a RandomString, and so for no `declared` parameter."""
        for name in [n for n in self.parameters if n.endswith(VALUE_SUFFIX) and n not in declared]:
            if settings := self.parameters.pop(name):
                self.random_strings[name] = as_text(settings[-1].value)

    def _read(self, path: Path, tree: Tree) -> None:
        if is_null(tree):
            return
        if not isinstance(tree, Pairs):
            raise InputError("this is not an environment", suggest("", _MAPS), tree.place)
        sections: dict[str, Pairs] = {}
        for name, (key, body) in tree.pairs.items():
            if name not in _SECTIONS:
                message = f"an environment has no section '{name}'"
                remedy = suggest(name, _SECTIONS, "put values under 'parameter_defaults'")
                self._diagnostics.error(message, key.place, remedy)
            elif isinstance(body, Pairs):
                sections[name] = body
            elif name in _MAPS and (is_null(body) or yaml11.value(body)):
                self._diagnostics.error(f"'{name}' is not a map", key.place, "write one, or {}")
        given = sections.get("parameter_merge_strategies")
        strategies = yaml11.value(given) if given else {}
        targets = {"parameters": self.parameters, "parameter_defaults": self.defaults}
        for name, settings in targets.items():
            for key, value in sections[name].pairs.values() if name in sections else ():
                self._set(settings, key, yaml11.value(value), strategies)
        if "resource_registry" in sections:
            self._entries |= self._registry(sections["resource_registry"], path)

    def _set(
        self, settings: dict[str, list[Setting]], key: Scalar, value: Any, strategies: Any
    ) -> None:
        name, usual = yaml11.key_text(key), strategies.get("default", "overwrite")
        listed = settings.setdefault(name, [])
        if value is None:
            return
        strategy = strategies.get(name, self._strategies.get(name, usual))
        strategy = strategy if strategy in _STRATEGIES else usual
        if self._strategies.setdefault(name, strategy) != strategy:
            message = f"'{name}' has the strategy {strategy}, and in an earlier file another"
            self._diagnostics.error(message, key.place, "give it the same in all files")
        listed.append(Setting(value, key.place, strategy))

    def _registry(self, tree: Pairs, path: Path) -> Entries:
        base = tree.get("base_url")
        if isinstance(base, Scalar):
            path = self._library.locate(f"{base.text}x", path, base.place)
        entries: Entries = {}
        for name, (key, value) in tree.pairs.items():
            if name in ("hooks", "restricted_actions"):
                message = f"'{name}' is not supported, and would not hold anything back"
                plan = Command("then, to review changes before they are made", verb="plan")
                self._diagnostics.add(Diagnostic(message, key.place, "remove it", commands=(plan,)))
            elif isinstance(value, Pairs):
                entries[name] = self._registry(value, path)
            elif not isinstance(value, Scalar):
                self._diagnostics.error(f"'{name}' is mapped to a list", key.place, "name one type")
            elif name != "base_url" and not is_null(value):
                entries[name] = self._target(value, path)
        return entries

    def _target(self, given: Scalar, path: Path) -> str | Path:
        if "::" in given.text:
            return given.text
        target = self._library.locate(given.text, path, given.place)
        with reporting(self._diagnostics):
            self._library.require(target, given.place)
        return target if given.text.endswith(TEMPLATE_SUFFIXES) else given.text


def merged(parameter: Parameter, settings: Sequence[Setting]) -> Setting | None:
    """Return a parameter's settings merged into one, or None if it has none. Raises InputError."""
    if len(settings) < 2 or settings[-1].strategy == "overwrite":
        return settings[-1] if settings else None
    value = settings[0].value
    for setting in settings[1:]:
        try:
            value = _merge(parameter.type, value, setting.value, setting.strategy == "deep_merge")
        except (TypeError, ValueError, AttributeError):
            message = f"this value of '{parameter.name}' cannot be merged with the one before"
            remedy = "give both the same form, or use the strategy 'overwrite'"
            raise InputError(message, remedy, setting.place) from None
    return Setting(value, settings[-1].place)


def _merge(kind: str, old: Any, new: Any, deep: bool) -> Any:
    if kind == "json":
        old, new = (json.loads(v) if isinstance(v, str) and v else v for v in (old, new))
        return _merge_maps(old, new, deep)
    if kind == LIST and isinstance(new, str):
        return ",".join([old, new]) if old else new
    if kind in ("string", LIST):
        return old + new if old else new
    raise TypeError


def _merge_maps(old: Any, new: Any, deep: bool) -> Any:
    if not old:
        return new
    result = dict(old.items())
    for key, value in new.items():
        if deep and isinstance(value, dict):
            result[key] = _merge_maps(old.get(key), value, deep)
        elif deep and isinstance(value, list | str) and old.get(key):
            result[key] = old[key] + value
        elif value is not None:
            result[key] = value
    return result
