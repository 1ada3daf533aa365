"""The constraints of parameters."""

import contextlib
import datetime
import ipaddress
import json
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from formup._heat.language import versions
from formup._heat.language.properties import number
from formup._model.diagnostics import suggest
from formup._model.errors import InputError

_ALL_BUT_JSON = ("string", "number", "boolean", "comma_delimited_list")
_SIZED = ("string", "comma_delimited_list", "json")
_MODULO_FORM = "give whole numbers for 'step' and a smaller 'offset' of the same sign"
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_MAC = r"(?i)(\w\w?[:-]){5}\w\w?|(\w{1,4}[:.-]){2}\w{1,4}|\w{5,6}[:-]\w{5,6}|\w{11,12}"


class Constraint(Struct, frozen=True):
    """A test that a parameter's value has to pass, with the words for one that fails."""

    holds: Callable[[Any], bool]
    rule: str  # completes "give ..."
    description: str
    is_custom: bool


def read_constraint(
    given: Any, kind: str, version: str, convert: Callable[[Any], Any]
) -> Constraint:
    """Return the constraint that an entry of `constraints` stands for. Raises InputError.

    `kind` is the parameter's type, and `convert` gives a value that type.
    """
    if not isinstance(given, dict):
        raise InputError("a constraint is not a map", "write one such as 'range: {min: 1}'")
    for key in given.keys() - {"description", *_KINDS}:
        raise InputError(f"there is no constraint '{key}'", suggest(key, _KINDS))
    names = [n for n in _KINDS if n in given and (n != "modulo" or version >= versions.OCATA)]
    if not names:
        remedy = f"use version {versions.OCATA} or later" if "modulo" in given else "give it one"
        raise InputError("a constraint has no rule that this version knows", remedy)
    name, rule = names[0], given[names[0]]
    types, read_rule, form = _KINDS[name]
    if kind not in types:
        raise InputError(f"a {kind} cannot have the constraint '{name}'", "remove it")
    try:
        holds, words = _allowed(rule, convert) if read_rule is _allowed else read_rule(rule)
    except (ValueError, TypeError, KeyError, re.error):
        raise InputError(f"the constraint '{name}' has the wrong form", form) from None
    description = str(given.get("description") or "")
    return Constraint(holds, words, description, is_custom=name == "custom_constraint")


Rule = tuple[Callable[[Any], bool], str]


def _bounds(rule: Any, *keys: str) -> list[Any]:
    if not isinstance(rule, dict) or rule.keys() - keys:
        raise TypeError
    return [None if rule.get(key) is None else number(rule[key]) for key in keys]


def _range(rule: Any, noun: str = "a number", measure: Callable[[Any], Any] = number) -> Rule:
    least, most = _bounds(rule, "min", "max")
    if (least, most) == (None, None) or (measure is len and float in (type(least), type(most))):
        raise ValueError
    bounds = {"at least": least, "at most": most}
    ends = [f"{words} {bound}" for words, bound in bounds.items() if bound is not None]

    def holds(data: Any) -> bool:
        size = measure(data)
        return (least is None or size >= least) and (most is None or size <= most)

    return holds, f"{noun} of {' and '.join(ends)}"


def _length(rule: Any) -> Rule:
    return _range(rule, "a length", len)


def _modulo(rule: Any) -> Rule:
    step, offset = _bounds(rule, "step", "offset")
    if step % 1 or offset % 1 or abs(offset) >= abs(step) or step * offset < 0:
        raise ValueError
    return lambda data: data % step == offset, f"a multiple of {step}, plus {offset}"


def _allowed(rule: Any, convert: Callable[[Any], Any]) -> Rule:
    if not isinstance(rule, list):
        raise TypeError

    def holds(data: Any) -> bool:
        if isinstance(data, list):
            return all(item in rule for item in data)
        return data in [convert(item) for item in rule]

    return holds, f"one of {json.dumps(rule, ensure_ascii=False)}"


def _pattern(rule: Any) -> Rule:
    """Read a pattern. The first alternative that matches has to cover all: Heat tries no other."""
    pattern = re.compile(rule)

    def holds(data: str) -> bool:
        match = pattern.match(data)
        return bool(match and match.end() == len(data))

    return holds, f"text that matches {rule}"


def _custom(rule: Any) -> Rule:
    """Read a custom constraint. One with a dot names something in a cloud, and always holds."""
    if "." not in rule and rule not in _CUSTOM:
        raise KeyError
    test = _CUSTOM.get(rule, lambda _: True)

    def holds(data: Any) -> bool:
        with contextlib.suppress(ValueError, TypeError, AttributeError, KeyError):
            return bool(test(data))
        return False

    return holds, f"a valid {rule}"


def _is_dns_name(text: str) -> bool:
    name = text.removesuffix(".")
    is_numeric = text.endswith(".") and re.search(r"\.\d+$", name)
    fits = len(name) <= 255 and re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name)
    return not text or bool(fits and not is_numeric)


def _is_cron(text: str) -> bool:
    from croniter import croniter

    return not text or bool(croniter.is_valid(text))


def _is_zone(name: str) -> bool:
    import zoneinfo

    return not name or name.lower() in map(str.lower, zoneinfo.available_timezones() | {"UTC"})


def _moment(text: str) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def _is_address(text: str) -> bool:
    return bool(ipaddress.ip_address(text.lower()))


def _is_network(text: str) -> bool:
    return "/" in text and bool(ipaddress.ip_network(text, strict=False))


_CUSTOM: dict[str, Callable[[Any], object]] = {
    "cron_expression": _is_cron,
    "dns_domain": lambda text: not text or (text.endswith(".") and _is_dns_name(text)),
    "dns_name": _is_dns_name,
    "expiration": lambda text: not text or _moment(text) > datetime.datetime.now(datetime.UTC),
    "ip_addr": _is_address,
    "ip_or_cidr": lambda text: _is_network(text) or _is_address(text),
    "iso_8601": _moment,
    "json_string": lambda text: not text or [json.loads(text)],
    "mac_addr": lambda text: re.fullmatch(_MAC.replace(r"\w", "[0-9a-f]"), text),
    "net_cidr": _is_network,
    "rel_dns_name": lambda text: not text.endswith(".") and len(text) < 253 and _is_dns_name(text),
    "timezone": _is_zone,
}
# For each kind of constraint: the types that it can be on, what reads its rule, and the remedy for
# a rule of the wrong form. Of several in one entry, the first counts.
_KINDS: dict[str, tuple[tuple[str, ...], Callable[..., Rule], str]] = {
    "modulo": (
        ("number",),
        _modulo,
        _MODULO_FORM,
    ),
    "range": (("number",), _range, "give 'min', 'max' or both"),
    "length": (_SIZED, _length, "give whole numbers for 'min', 'max' or both"),
    "allowed_values": (_ALL_BUT_JSON, _allowed, "give a list"),
    "allowed_pattern": (("string",), _pattern, "give a regular expression"),
    "custom_constraint": (_ALL_BUT_JSON, _custom, suggest("", _CUSTOM)),
}
