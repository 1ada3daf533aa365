"""A template's parameters, and what they make of the values that they are given."""

import json
from typing import Any

from formup._heat.language import versions
from formup._heat.language.constraints import read_constraint
from formup._heat.language.properties import Kind, converted, number
from formup._heat.language.syntax import brief
from formup._heat.language.unknown import first_unknown
from formup._heat.mistakes import placed
from formup._model.diagnostics import Place, suggest
from formup._model.errors import InputError
from formup._model.secrecy import judged, names_a_secret
from formup._model.values import NotYetKnown

LIST = "comma_delimited_list"
KINDS: dict[str, Kind] = {
    "string": "string",
    "number": "number",
    LIST: "list",
    "json": "map",
    "boolean": "boolean",
}
PSEUDO = ("OS::stack_name", "OS::stack_id", "OS::project_id")
_KEYS = ("type", "description", "default", "schema", "constraints", "hidden", "label", "immutable")
_FLAGS = {
    **dict.fromkeys(("1", "t", "true", "on", "y", "yes"), True),
    **dict.fromkeys(("0", "f", "false", "off", "n", "no"), False),
}


class Parameter:
    """A parameter as a template declares it: its type, its default and its constraints."""

    def __init__(self, name: str, given: Any, place: Place, version: str) -> None:
        """Read a declaration. Raises InputError."""
        self.name = name
        self.place = place
        try:
            self._read(given, version)
        except InputError as error:
            raise placed(error, place, f"parameter '{name}': ") from None

    def _read(self, given: Any, version: str) -> None:
        if not isinstance(given, dict) or "type" not in given:
            raise InputError("it has no type", "give it one, as in 'type: string'")
        keys = (*_KEYS, "tags") if version >= versions.QUEENS else _KEYS
        for key in given.keys() - keys:
            raise InputError(f"unknown key '{key}'", suggest(key, keys))
        self.type = str(given["type"])
        if self.type not in KINDS:
            raise InputError(f"there is no type '{self.type}'", suggest(self.type, KINDS))
        self.default = given.get("default")
        self.hidden, self.immutable = bool(given.get("hidden")), bool(given.get("immutable"))
        self.declared: bool | None = self.hidden if "hidden" in given else None  # as secret
        rules = [] if given.get("constraints") is None else given["constraints"]
        if not (isinstance(rules, list) and isinstance(given.get("tags", []), list)):
            raise InputError("its constraints or its tags are not a list", "write one")
        self._constraints = [read_constraint(r, self.type, version, self._typed) for r in rules]
        is_checked = self.type == LIST or any(not c.is_custom for c in self._constraints)
        if self.default is not None and is_checked:
            self._checked(self.default, "its default", custom=False)

    @property
    def is_secret(self) -> bool:
        """Whether it is secret, as far as its declaration and its name can tell."""
        return names_a_secret(self.name) if self.declared is None else self.declared

    def value(self, given: Any, place: Place | None) -> Any:
        """Return a given value in the parameter's type, or its NotYetKnown.

        Raises InputError if it does not fit, at `place` or else at the declaration.
        """
        if unknown := first_unknown(given):
            return given if self.type == "json" else unknown
        try:
            return self._checked(given, "it", custom=True)
        except InputError as error:
            raise placed(error, place or self.place, f"parameter '{self.name}': ") from None

    def from_property(self, given: Any) -> Any:
        """Return what a nested template gets for a property. A list travels as text with commas."""
        is_json = self.type == "json" and isinstance(given, str | list)
        if is_json or isinstance(given, NotYetKnown):
            return given
        if self.type != LIST:
            return converted(KINDS[self.type], given, self.name)
        if isinstance(given, str):
            return given
        items = converted("list", given, self.name)
        if unknown := first_unknown(items):
            return unknown
        if items and all(isinstance(item, dict) for item in items):
            members = ((n, pair) for n, item in enumerate(items) for pair in item.items())
            return ",".join(f".member.{n}.{key}={value}" for n, (key, value) in members)
        for item in items:
            if not isinstance(item, str | None):
                message = f"an item of the property '{self.name}' cannot be {brief(item)}"
                raise InputError(message, "put it in quotes, or make the parameter's type json")
        return ",".join(item or "" for item in items)

    def _checked(self, given: Any, subject: str, *, custom: bool) -> Any:
        shown = "this value" if self.is_secret or judged(self.name, given).secrets else brief(given)
        try:
            value = self._typed(given)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise InputError(f"{subject} cannot be {shown}", f"give a valid {self.type}") from None
        for constraint in self._constraints:
            try:
                holds = (constraint.is_custom and not custom) or constraint.holds(value)
            except (ValueError, TypeError, KeyError):
                holds = False
            if not holds:
                why = f" ({constraint.description.strip()})" if constraint.description else ""
                raise InputError(f"{subject} cannot be {shown}{why}", f"give {constraint.rule}")
        return value

    def _typed(self, given: Any) -> Any:
        if self.type == "string":
            return str(given)
        if self.type == "number":
            return number(given)
        if self.type == "boolean":
            return _FLAGS[str(given).strip().lower()]
        if self.type == "json":
            return json.loads(given) if isinstance(given, str) and given else given
        if isinstance(given, list):
            return [str(item) for item in given]
        return given.split(",") if given != "" else []
