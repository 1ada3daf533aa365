"""How each function has to be written. Heat checks this even where it never needs the value."""

from formup._heat.language import versions
from formup._heat.language.functions import URL_PARTS, wrong_form
from formup._heat.language.syntax import Constant, Expression, FunctionCall, items_of, pairs_of
from formup._model.diagnostics import suggest
from formup._model.errors import InputError

_MANY = 1 << 30
_SECTIONS = ("metadata", "deletion_policy", "update_policy")
# For the functions that read the parent resource: the section that each argument stands for.
FACADES = {
    "resource_facade": {name: name for name in _SECTIONS},
    "Fn::ResourceFacade": {name.title().replace("_", ""): name for name in _SECTIONS},
}
# The fewest and the most items, and an example.
_LISTS = {
    "and": (2, _MANY, "[condition, condition, ...]"),
    "or": (2, _MANY, "[condition, condition, ...]"),
    "contains": (2, 2, "[value, list]"),
    "equals": (2, 2, "[value, value]"),
    "filter": (2, 2, "[values, list]"),
    "get_attr": (1, _MANY, "[resource, attribute, key, ...]"),
    "if": (2, 3, "[condition, value if true, value if false]"),
    "list_join": (2, _MANY, "[delimiter, list]"),
    "Fn::Join": (2, 2, "[delimiter, list]"),
    "Fn::MemberListToMap": (3, 3, "[key name, value name, list]"),
    "Fn::Replace": (2, 2, "[replacements, text]"),
    "Fn::Select": (2, 2, "[index, list]"),
    "Fn::Split": (2, 2, "[delimiter, text]"),
}
_EARLIER_LISTS = {
    "get_attr": (versions.LIBERTY, 2, _MANY),
    "if": (versions.WALLABY, 3, 3),
    "list_join": (versions.LIBERTY, 2, 2),
}
# The keys that are needed, and those that are allowed, if that is limited.
_MAPS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "str_replace": (("template", "params"), ()),
    "str_replace_strict": (("template", "params"), ()),
    "str_replace_vstrict": (("template", "params"), ()),
    "make_url": ((), URL_PARTS),
    "repeat": (("for_each", "template"), ()),
    "yaql": (("expression",), ("expression", "data")),
}


def check(call: FunctionCall, version: str) -> None:
    """Raise InputError, without a place, unless this version has the function in this form."""
    name = call.name
    removed, successor = versions.REMOVED.get(name, ("", ""))
    if removed and removed <= version:
        raise InputError(f"it was removed in version {removed}", f"write {successor}")
    if call.in_condition and versions.IN_CONDITIONS.get(name, "never") > version:
        usable = [word for word, since in versions.IN_CONDITIONS.items() if since <= version]
        message = "a condition cannot use it"
        raise InputError(message, f"in this version it may use: {', '.join(usable)}")
    if name in _LISTS:
        _check_list(call, version)
    elif name in _MAPS:
        _check_map(call, version)
    elif name in FACADES and call.arguments not in [*map(Constant, FACADES[name])]:
        raise InputError("a resource has no such part", suggest("", FACADES[name]))
    elif name == "not" and call.arguments == Constant(None):
        raise InputError("it has no condition", "give it one")
    elif name == "str_split" and (pairs_of(call.arguments) is not None or _is(call.arguments, str)):
        raise InputError("it takes a list", "write [delimiter, text]")


def _check_list(call: FunctionCall, version: str) -> None:
    fewest, most, example = _LISTS[call.name]
    items, hint = items_of(call.arguments), ""
    until, *earlier = _EARLIER_LISTS.get(call.name, ("", 0, 0))
    if version < until:
        if items is not None and fewest <= len(items) <= most:
            hint = f", or use version {until} or later"
        fewest, most = earlier
    if items is None or not fewest <= len(items) <= most:
        raise wrong_form(example + hint)


def _check_map(call: FunctionCall, version: str) -> None:
    name, pairs = call.name, pairs_of(call.arguments)
    needed, allowed = _MAPS[name]
    if pairs is None or not pairs.keys() >= set(needed):
        raise wrong_form(f"a map with {', '.join(needed or allowed)}")
    for key in pairs.keys() - allowed if allowed else ():
        raise InputError(f"it has no argument '{key}'", suggest(key, allowed))
    for key in pairs.keys() & {"params", "for_each"} & set(needed):
        if pairs_of(pairs[key]) is None and not isinstance(pairs[key], FunctionCall):
            raise InputError(f"'{key}' is not a map", "write one")
    flag = pairs.get("permutations", Constant(True))
    if name == "repeat" and version >= versions.PIKE and not _is(flag, bool):
        raise InputError("'permutations' is not a boolean", "write true or false")
    if name == "yaql" and isinstance(expression := pairs["expression"], Constant):
        from formup._heat.language.yaql_function import parsed

        parsed(expression.data)


def _is(node: Expression, kind: type) -> bool:
    return isinstance(node, Constant) and isinstance(node.data, kind)
