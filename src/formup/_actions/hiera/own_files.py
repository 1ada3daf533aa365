"""Works out which data files a node's hierarchy can lead to. It gets no others."""

import contextlib
import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.facts import FactReader
from formup._actions.tool import has_had_everything, plain_inputs
from formup._model.diagnostics import Diagnostic, Place

_VARIABLE = re.compile(r"%\{\s*(.*?)\s*\}")
_IDENTITY = re.compile(r"\b(certname|clientcert|fqdn|hostname|ip|ipaddress|formup_node)$")
_BUILT_IN_BACKENDS = ("yaml_data", "json_data", "hocon_data", "eyaml_lookup_key")
_ANYTHING = "\0"  # stands in a path for a variable whose value is not known


def _domain(fqdn: str) -> str:
    return fqdn.partition(".")[2]


def _first_part(text: str) -> str:
    return text.partition(".")[0]


# Puppet's variables that formup's facts tell, each with the fact and what to make of it.
_FACTS: dict[str, tuple[str, Callable[[str], str]]] = {
    **dict.fromkeys(("trusted.certname", "clientcert"), ("fqdn", str.lower)),
    **dict.fromkeys(("networking.fqdn", "fqdn"), ("fqdn", str)),
    **dict.fromkeys(("networking.hostname", "hostname"), ("host", str)),
    **dict.fromkeys(("networking.domain", "domain", "trusted.domain"), ("fqdn", _domain)),
    **dict.fromkeys(("networking.ip", "ipaddress"), ("default_ipv4", str)),
    **dict.fromkeys(("os.family", "osfamily"), ("os_family", str)),
    **dict.fromkeys(("os.name", "operatingsystem"), ("os", str)),
    **dict.fromkeys(("os.distro.codename", "lsbdistcodename"), ("oscodename", str)),
    **dict.fromkeys(("os.hardware", "hardwaremodel"), ("cpuarch", str)),
    "trusted.hostname": ("host", str.lower),
    "kernel": ("kernel", str),
}
_MAJOR_RELEASE = ("os.release.major", "operatingsystemmajrelease")


class _Unknown(Exception):
    """A fact has yet to be gathered."""


class OwnFiles:
    """A task's data files. `files` has the real path for each path that leads to one."""

    def __init__(
        self,
        levels: Sequence[tuple[Mapping[str, Any], Place]],
        files: Mapping[str, str],
        shared: Sequence[str],
        context: ActionContext,
    ) -> None:
        self._files = files
        self._context = context
        self._facts = FactReader(context)
        self._shared = {p for p in files if any(fnmatch.fnmatchcase(_inner(p), g) for g in shared)}
        self._matching = functools.lru_cache(maxsize=1024)(functools.partial(_search, files))
        # No fact is asked for where no file could match but shared ones.
        self._patterns = [
            (pattern, is_glob, place)
            for level, place in levels
            for pattern, is_glob in _patterns(level)
            if not self._shared.issuperset(
                self._matching(_VARIABLE.sub(_ANYTHING, pattern), is_glob)
            )
        ]

    def of(self, builder: WorkBuilder) -> set[str]:
        """Return the real paths of the files that a unit's node gets, as far as its facts tell."""
        own = set(self._shared)
        for pattern, is_glob, place in self._patterns:
            with contextlib.suppress(_Unknown):  # The work is not run then.
                own.update(self._own(pattern, is_glob, place, builder))
        return {self._files[path] for path in own}

    def _own(self, pattern: str, is_glob: bool, place: Place, builder: WorkBuilder) -> list[str]:
        values = {name: self._value(name, builder) for name in _VARIABLE.findall(pattern)}
        found = self._matching(_VARIABLE.sub(lambda m: values[m[1]], pattern), is_glob)
        unknown = next((name for name, value in values.items() if value == _ANYTHING), None)
        if unknown is None or self._shared.issuperset(found) or not builder.knows_all:
            return found
        message = f"formup cannot tell whose data this level has, since that depends on '{unknown}'"
        glob = _inner(_VARIABLE.sub("*", pattern))
        name, *below = _plain(unknown).split(".")
        value = functools.reduce(lambda inner, key: f"{{{key}: {inner}}}", below[::-1], "VALUE")
        remedy = (
            f"give this task the node's value, as `inputs: {{{name}: {value}}}`; or if any node may"
            f" have those files, add `shared: ['{glob}']` under 'hiera'"
        )
        if has_had_everything(self._context, builder):
            self._context.diagnostics.warn(message, place, "every node gets them, as at the time")
        else:
            builder.refuse(Diagnostic(message, place, remedy))
        return found

    def _value(self, variable: str, builder: WorkBuilder) -> str:
        """Return what a variable is on the unit's node, or the mark for one that is not known."""
        name, node = _plain(variable), builder.member.node
        given: Any = {"formup_node": node.name, "formup_address": node.address, "": ""}
        given |= {"environment": "production", **plain_inputs(builder)}
        for key in name.split("."):
            given = given.get(key) if isinstance(given, dict) else None
        if isinstance(given, str | int | float):
            return str(given).lower() if isinstance(given, bool) else str(given)
        if name in _MAJOR_RELEASE:
            release = self._fact("osrelease", builder)
            return release if self._fact("os", builder) == "Ubuntu" else _first_part(release)
        if name in _FACTS:
            fact, convert = _FACTS[name]
            return convert(self._fact(fact, builder))
        return _ANYTHING

    def _fact(self, name: str, builder: WorkBuilder) -> str:
        fact = self._facts.read(name, builder, "its data")
        if fact is None and not builder.knows_all:
            raise _Unknown
        return str(fact or "")


def _search(files: Collection[str], pattern: str, is_glob: bool) -> list[str]:
    """Return the files that a level's path or glob can lead to."""
    pattern = posixpath.normpath(pattern)
    if not is_glob and _ANYTHING not in pattern:
        return [pattern] if pattern in files else []
    pieces = (_glob_regex(p) if is_glob else re.escape(p) for p in pattern.split(_ANYTHING))
    try:
        regex = re.compile(".*".join(pieces))
    except re.error:  # A variable is inside braces or brackets.
        regex = re.compile(re.escape(re.split(r"[*?\[{\0]", pattern)[0]) + ".*")
    return list(filter(regex.fullmatch, files))


def files_by_node(level: Mapping[str, Any], files: Collection[str]) -> list[str]:
    """Return the files that a level picks by who a node is."""
    return [
        path
        for pattern, is_glob in _patterns(level)
        if any(_IDENTITY.search(_plain(name)) for name in _VARIABLE.findall(pattern))
        for path in _search(files, _VARIABLE.sub(_ANYTHING, pattern), is_glob)
    ]


def _patterns(level: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yield a level's paths from the task's directory on, each with whether it is a glob."""
    mapped = level.get("mapped_paths")
    paths = [level.get("path"), *_listed(level.get("paths")), *_listed(mapped)[2:]]
    globs = [level.get("glob"), *_listed(level.get("globs"))]
    if not any(paths + globs) and not any(map(_BUILT_IN_BACKENDS.__contains__, level.values())):
        # A backend of the user's finds its own files.
        paths = ["%{its_backend}"] if not level.keys() & {"uri", "uris"} else []
    for texts, is_glob in ((paths, False), (globs, True)):
        yield from ((posixpath.join(level["datadir"], str(t)), is_glob) for t in texts if t)


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else []


def _plain(variable: str) -> str:
    """Return the name of a variable, which is the same for a fact and for its top-scope twin."""
    return re.sub("['\"]", "", variable).removeprefix("::").removeprefix("facts.")


def _inner(path: str) -> str:
    """Return a path without its data directory."""
    return path.partition("/")[2]


def _glob_regex(glob: str) -> str:
    """Return the regex for one of Ruby's globs."""
    signs = {"**/": "(?:.*/)?", "**": "[^/]*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}
    regex, depth = "", 0
    for token in re.findall(r"\*\*/?|\[[^]]+\]|\\.|.", glob):
        depth += (token == "{") - (token == "}")
        if token == "," and depth:
            regex += "|"
        elif token[0] == "[" and token[1:]:
            regex += token.replace("[!", "[^")
        else:
            regex += signs.get(token) or re.escape(token[-1])
    return regex
