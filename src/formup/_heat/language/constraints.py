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

# The types that each can be on. Of several in one entry, the first counts.
_TYPES = {
    "modulo": ("number",),
    "range": ("number",),
    "length": ("string", "comma_delimited_list", "json"),
    "allowed_values": ("string", "number", "boolean", "comma_delimited_list"),
    "allowed_pattern": ("string",),
    "custom_constraint": ("string", "number", "boolean", "comma_delimited_list"),
}
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_MAC = r"(?i)(\w\w?[:-]){5}\w\w?|(\w{1,4}[:.-]){2}\w{1,4}|\w{5,6}[:-]\w{5,6}|\w{11,12}"


class Constraint(Struct, frozen=True):
    holds: Callable[[Any], bool]
    rule: str  # completes "give ..."
    description: str
    is_custom: bool


def read_constraint(
    given: Any, kind: str, version: str, convert: Callable[[Any], Any]
) -> Constraint:
    """`convert` gives a value the parameter's type. Raises InputError."""
    if not isinstance(given, dict):
        raise InputError("a constraint is not a map", "write one such as 'range: {min: 1}'")
    for key in given.keys() - {"description", *_TYPES}:
        raise InputError(f"there is no constraint '{key}'", suggest(key, _TYPES))
    names = [n for n in _TYPES if n in given and (n != "modulo" or version >= versions.OCATA)]
    if not names:
        remedy = f"use version {versions.OCATA} or later" if "modulo" in given else "give it one"
        raise InputError("a constraint has no rule that this version knows", remedy)
    name, rule = names[0], given[names[0]]
    if kind not in _TYPES[name]:
        raise InputError(f"a {kind} cannot have the constraint '{name}'", "remove it")
    try:
        holds, words = (
            _allowed(rule, convert) if name == "allowed_values" else _BUILDERS[name](rule)
        )
    except (ValueError, TypeError, KeyError, re.error):
        raise InputError(f"the constraint '{name}' has the wrong form", _FORMS[name]) from None
    return Constraint(
        holds, words, str(given.get("description") or ""), name == "custom_constraint"
    )


Rule = tuple[Callable[[Any], bool], str]


def _bounds(rule: Any, *keys: str) -> list[Any]:
    if not isinstance(rule, dict) or rule.keys() - keys:
        raise TypeError
    return [None if rule.get(key) is None else number(rule[key]) for key in keys]


def _range(rule: Any, noun: str = "a number", measure: Callable[[Any], Any] = number) -> Rule:
    least, most = _bounds(rule, "min", "max")
    if least is most is None or (measure is len and float in (type(least), type(most))):
        raise ValueError
    ends = [f"at least {least}"] * (least is not None) + [f"at most {most}"] * (most is not None)

    def holds(data: Any) -> bool:
        size = measure(data)
        return (least is None or size >= least) and (most is None or size <= most)

    return holds, f"{noun} of {' and '.join(ends)}"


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
    """The first alternative that matches has to cover it all: Heat tries no other."""
    pattern = re.compile(rule)

    def holds(data: str) -> bool:
        match = pattern.match(data)
        return bool(match and match.end() == len(data))

    return holds, f"text that matches {rule}"


def _custom(rule: Any) -> Rule:
    """One with a dot names something in a cloud, where formup cannot look."""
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
    "cron_expression": lambda t: not t or re.fullmatch(r"@\w+|[\w*/,#?-]+( +[\w*/,#?-]+){4,6}", t),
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
_BUILDERS: dict[str, Callable[[Any], Rule]] = {
    "modulo": _modulo,
    "range": _range,
    "length": lambda rule: _range(rule, "a length", len),
    "allowed_pattern": _pattern,
    "custom_constraint": _custom,
}
_FORMS = {
    "modulo": "give whole numbers for 'step' and a smaller 'offset' of the same sign",
    "range": "give 'min', 'max' or both",
    "length": "give whole numbers for 'min', 'max' or both",
    "allowed_values": "give a list",
    "allowed_pattern": "give a regular expression",
    "custom_constraint": suggest("", _CUSTOM),
}
