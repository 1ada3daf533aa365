"""The variables that a pillar's template sees, and the functions that formup can answer."""

import copy
import fnmatch
import functools
import posixpath
from collections.abc import Callable
from typing import Any

from formup._actions.salt.deferred import Deferred, as_code, cause_in
from formup._actions.salt.minion import Minion, Undecided
from formup._model.values import merged
from formup._runner.hooks.salt_guard import remedy_for

_MATCHERS = ("compound", "glob", "pcre", "list", "grain", "grain_pcre", "ipcidr")


class NeedsMaster(Undecided):
    """A template calls a function that does nothing, or the wrong thing, without a master."""


class PartlyKnown(Deferred):
    """A map such as `grains`, of which only some keys are known."""

    def __init__(self, name: str, known: dict[str, Any]) -> None:
        super().__init__(name, Undecided(f"'{name}'"))
        self._known = known

    def __getitem__(self, key: Any) -> Any:
        if key in self._known:
            return copy.deepcopy(self._known[key])
        return Deferred(f"{self._code}[{as_code(key)}]", self._why_not(key))

    def __getattr__(self, name: str) -> Any:
        if name == "get":
            return self._get
        return super().__getattr__(name) if hasattr(dict, name) or name[0] == "_" else self[name]

    def __contains__(self, key: object) -> bool:  # type: ignore[override]
        if key in self._known:
            return True
        raise self._why_not(key)

    def _get(self, key: Any, *default: Any) -> Any:
        if key in self._known:
            return self[key]
        return Deferred(f"{self._code}.get", self._why_not(key))(key, *default)

    def _why_not(self, key: object) -> Undecided:
        return Undecided.by_grain(str(key)) if self._code == "grains" else self._why


class Functions:
    """The variable `salt`: `salt['grains.get']`, or `salt.grains.get`."""

    def __init__(self, minion: Minion, module: str = "") -> None:
        self._minion = minion
        self._module = module

    def __getitem__(self, name: str) -> Any:
        name = f"{self._module}.{name}" if self._module else name
        module, dot, function = name.partition(".")
        if not dot:
            return Functions(self._minion, name)
        if remedy_for("modules", name):
            raise NeedsMaster(name)
        if module == "match" and function in _MATCHERS:
            return functools.partial(self._match, function)
        own: dict[str, Callable[..., Any]] = {
            "grains.get": self._grain,
            "grains.filter_by": self._filter_by,
            "match.filter_by": self._filter_by_target,
        }
        return own.get(name) or Deferred(f"salt[{name!r}]", Undecided(f"the function {name}"))

    def _match(self, matcher: str, tgt: str, delimiter: str = ":") -> bool:
        answer = self._minion.matches(tgt, matcher, delimiter)
        if isinstance(answer, Undecided):
            raise answer
        return answer

    def _grain(self, key: str, default: Any = "", delimiter: str = ":") -> Any:
        path = key.split(delimiter)
        if path[0] not in self._minion.grains:
            function = Deferred("salt['grains.get']", Undecided.by_grain(path[0]))
            return function(key, default, delimiter)
        value: Any = self._minion.grains
        for step in path:
            if isinstance(value, list):
                raise Undecided("a path through a grain that is a list")
            if not (isinstance(value, dict) and step in value):
                return default
            value = value[step]
        return copy.deepcopy(value)

    def _filter_by(
        self,
        lookup_dict: dict[Any, Any],
        grain: str = "os_family",
        merge: Any = None,
        default: str = "default",
        base: str | None = None,
    ) -> Any:
        value = self._grain(grain, [])
        if why := cause_in(value):
            raise why
        found = (
            next(
                (v for k, v in lookup_dict.items() if fnmatch.fnmatchcase(str(each), str(k))), None
            )
            for each in (value if isinstance(value, list) else [value])
        )
        chosen = next((each for each in found if each is not None), lookup_dict.get(default))
        if base and base in lookup_dict:
            chosen = lookup_dict[base] if chosen is None else merged(lookup_dict[base], chosen)
        return copy.deepcopy(merged(chosen, merge) if merge else chosen)

    def _filter_by_target(
        self, lookup: dict[str, Any], tgt_type: str = "compound", default: str = "default"
    ) -> Any:
        found = (value for target, value in lookup.items() if self._match(tgt_type, target))
        return next(found, lookup.get(default))


def variables(minion: Minion, sls: str, path: str) -> dict[str, Any]:
    """Return what Salt gives the template of an SLS, and those that it imports."""
    folder = posixpath.dirname(path)
    return {
        "grains": PartlyKnown("grains", minion.grains),
        "opts": PartlyKnown("opts", {"id": minion.id}),
        "pillar": PartlyKnown("pillar", {}),
        "salt": Functions(minion),
        "saltenv": "base",
        "sls": sls,
        "slspath": folder,
        "sls_path": folder.replace("/", "_"),
        "slsdotpath": folder.replace("/", "."),
        "slscolonpath": folder.replace("/", ":"),
        "tplfile": path,
        "tpldir": folder or ".",
        "tpldot": folder.replace("/", "."),
    }
