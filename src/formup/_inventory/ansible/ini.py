"""Reads an Ansible inventory in the INI format."""

import ast
import json
import re
import shlex
import warnings
from typing import Any

from formup._inventory.ansible.model import AnsibleInventory, Variable, marked_map
from formup._model.diagnostics import Diagnostics, Place, Source, suggest
from formup._model.errors import InputError
from formup._source.collecting import collecting

_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?")
_CHILD = re.compile(r"([^:\]\s]+)\s*(?:#.*)?")
_KINDS = ("hosts", "children", "vars")


def read_ini(source: Source, inventory: AnsibleInventory, diagnostics: Diagnostics) -> None:
    """Add a file's hosts, groups and variables to an inventory. A bad line is reported."""
    group, kind = "ungrouped", "hosts"
    declared = set(inventory.groups)
    mentioned: dict[str, Place] = {}
    for number, line in enumerate(map(str.strip, source.text.split("\n")), 1):
        place = Place(source, number)
        if not line or line[0] in "#;":
            continue
        with collecting(diagnostics, place):
            if section := _SECTION.fullmatch(line):
                group, kind = section[1], section[2] or "hosts"
                if kind not in _KINDS:
                    raise InputError(f"a section cannot be ':{kind}'", suggest(kind, _KINDS))
                inventory.group(group, place)
                if kind == "vars":
                    mentioned.setdefault(group, place)
                else:
                    declared.add(group)
            elif kind == "hosts":
                _host(line, group, inventory, place)
            elif kind == "vars":
                inventory.groups[group].inline |= _assignments([line], place)
            elif child := _CHILD.fullmatch(line):
                inventory.group(child[1], place, group)
                mentioned.setdefault(child[1], place)
            else:
                raise InputError("this is not the name of a group", "write one name on a line")
    for name in mentioned.keys() - declared:
        remedy = suggest(name, declared, f"add a section [{name}]")
        diagnostics.error(f"there is no group '{name}'", mentioned[name], remedy)


def _host(line: str, group: str, inventory: AnsibleInventory, place: Place) -> None:
    try:
        pattern, *words = shlex.split(line, comments=True)
    except ValueError:
        raise InputError("a quote on this line is not closed", "close it") from None
    if re.fullmatch(r"\[[^:]*\]?.*\]?", line) and not re.match(r"\[[^\]]*:[^\]]*\]", line):
        raise InputError("this is not a section's heading", "write [NAME], without spaces")
    if pattern.endswith(":") or pattern == "---":
        remedy = "if this file is YAML, give it the suffix .yml to see what is wrong with it"
        raise InputError("this is not a host", remedy)
    inventory.add_hosts(pattern, group, _assignments(words, place), place)


def _assignments(words: list[str], place: Place) -> dict[str, Variable]:
    pairs = [word.partition("=") for word in words]
    if not all(name and equals for name, equals, _ in pairs):
        remedy = "write NAME=VALUE; on a host's line, put quotes around a value with spaces"
        raise InputError("a variable on this line has no name or no value", remedy)
    return {name.strip(): _variable(text.strip(), place) for name, _, text in pairs}


def _variable(text: str, place: Place) -> Variable:
    """Read a value as Python does, so `True` is a boolean, and `true` is text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(text)
        value, exact = json.loads(json.dumps(literal, allow_nan=False)), _exact(literal)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return Variable(text, place)
    return Variable(value, place, exact=None if exact == value else exact)


def _exact(literal: Any) -> Any:
    if isinstance(literal, dict):
        return marked_map((key, _exact(item)) for key, item in literal.items())
    return list(map(_exact, literal)) if isinstance(literal, list | tuple) else literal
