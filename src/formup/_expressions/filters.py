"""The filters that formup has beyond Jinja's. Those that Ansible has too mean the same there."""

import functools
import hashlib
import ipaddress
import posixpath
import re
from collections.abc import Callable
from typing import Any

import yaml

from formup._expressions import limits
from formup._expressions.plain import printed, to_plain
from formup._model.diagnostics import Diagnostics, Source
from formup._model.errors import InputError
from formup._source import yaml11
from formup._source.document import parse

# Jinja reads '\1' as a control character and '\b' as a backspace, where Ansible leaves them to the
# regular expression. Nobody means those characters here.
_UNESCAPED = str.maketrans({**{chr(n): f"\\{n}" for n in range(8)}, "\b": r"\b"})
_GROUP = re.compile(r"\\(\d+)|\\g<(\w+)>")
_LIST_MERGES: dict[str, Callable[[list[Any], list[Any]], list[Any]]] = {
    "replace": lambda _, new: new,
    "keep": lambda old, _: old,
    "append": lambda old, new: old + new,
    "prepend": lambda old, new: new + old,
    "append_rp": lambda old, new: [item for item in old if item not in new] + new,
    "prepend_rp": lambda old, new: new + [item for item in old if item not in new],
}


def combine(*terms: Any, recursive: bool = False, list_merge: str = "replace") -> dict[str, Any]:
    """Lay maps over each other, so that the last wins. A list among them stands for its items."""
    if list_merge not in _LIST_MERGES:
        raise InputError("there is no such list_merge", f"choose from: {', '.join(_LIST_MERGES)}")
    given = [each if isinstance(each, list) else [each] for each in to_plain(terms)]
    maps = [each for items in given for each in items if each is not None]
    if not all(isinstance(each, dict) for each in maps):
        raise InputError("'combine' is given something that is not a map", "give it only maps")

    def merged(old: Any, new: Any, *, is_top: bool = False) -> Any:
        if isinstance(old, list) and isinstance(new, list):
            return _LIST_MERGES[list_merge](old, new)
        if not (isinstance(old, dict) and isinstance(new, dict) and (is_top or recursive)):
            return new
        if old == new:
            return new
        return old | {key: merged(old.get(key), value) for key, value in new.items()}

    return functools.reduce(lambda new, old: merged(old, new, is_top=True), reversed(maps), {})


def _compiled(pattern: str, ignorecase: bool, multiline: bool) -> re.Pattern[str]:
    flags = (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0)
    return re.compile(printed(pattern).translate(_UNESCAPED), flags)


def regex_replace(
    value: Any,
    pattern: str = "",
    replacement: str = "",
    ignorecase: bool = False,
    multiline: bool = False,
    count: int = 0,
    mandatory_count: int = 0,
) -> str:
    """Replace what a regular expression matches, all of it or the first `count` times."""
    template, room = printed(replacement).translate(_UNESCAPED), limits.MAX_SIZE

    def expanded(match: re.Match[str]) -> str:
        nonlocal room
        text = match.expand(template) if "\\" in template else template
        if (room := room - len(text)) < 0:
            raise limits.too_large()
        return text

    with limits.interruptible():
        text, made = _compiled(pattern, ignorecase, multiline).subn(expanded, printed(value), count)
    if mandatory_count and made != mandatory_count:
        message = f"the pattern matches {made} times, and should {mandatory_count} times"
        raise InputError(message, "correct it, or 'mandatory_count'")
    return text


def regex_search(
    value: Any, pattern: str, *groups: str, ignorecase: bool = False, multiline: bool = False
) -> str | list[str] | None:
    """Return the first match, or a list of the `groups` of it, or null if there is none."""
    wanted: list[int | str] = []
    for group in groups:
        if not (named := _GROUP.fullmatch(printed(group).translate(_UNESCAPED))):
            raise InputError("this is no reference to a group", r"write '\\1' or '\\g<NAME>'")
        wanted.append(int(named[1]) if named[1] else named[2])
    with limits.interruptible():
        match = _compiled(pattern, ignorecase, multiline).search(printed(value))
    return match and ([match[group] for group in wanted] if wanted else match[0])


def to_yaml(value: Any, **options: Any) -> str:
    """Write YAML, with sorted keys and the innermost lists and maps on one line each."""
    options = {"default_flow_style": None, "allow_unicode": True} | options
    text: str = yaml.safe_dump(to_plain(value), **options)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def from_yaml(value: Any) -> Any:
    """Read YAML 1.1, in which `no` is false. What is not text comes back as it is."""
    if not isinstance(value, str):
        return to_plain(value)
    mistakes = Diagnostics()
    try:
        tree = parse(Source("", value), mistakes, ())
    except InputError as error:
        mistakes.add(*error.diagnostics)
    if mistakes.errors:
        first = mistakes.sorted()[0]
        raise ValueError(f"line {first.line} of the YAML: {first.message}")
    return yaml11.value(tree)


def digest(value: Any, hashtype: str = "sha1") -> str:
    """Return the hexadecimal digest of a text."""
    return hashlib.new(hashtype, printed(value).encode()).hexdigest()


def in_network(value: Any, network: str) -> bool | list[Any]:
    """Return whether an address is in a network or, given a list, those of it that are."""
    block, given = ipaddress.ip_network(printed(network), strict=False), to_plain(value)

    def is_in(address: Any) -> bool:
        return ipaddress.ip_interface(printed(address)).ip in block

    return list(filter(is_in, given)) if isinstance(given, list) else is_in(given)


FILTERS: dict[str, Callable[..., Any]] = {
    "basename": lambda path: posixpath.basename(printed(path)),
    "combine": combine,
    "dirname": lambda path: posixpath.dirname(printed(path)),
    "from_yaml": from_yaml,
    "hash": digest,
    "in_network": in_network,
    "regex_replace": regex_replace,
    "regex_search": regex_search,
    "split": lambda text, sep=None, maxsplit=-1: printed(text).split(sep, maxsplit),
    "to_yaml": to_yaml,
}
