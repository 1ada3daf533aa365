"""The `systemd` action."""

import re
from collections.abc import Iterator
from typing import Any

from formup._actions.base import Holding, WorkBuilder
from formup._actions.declared import DeclaredAction, Settings, entries
from formup._expressions.expression import is_jinja
from formup._model.diagnostics import Diagnostic, Diagnostics
from formup._model.values import as_text
from formup._source.shapes import (
    FLAG,
    Choice,
    Either,
    Fields,
    Key,
    ListOf,
    MapOf,
    Record,
    Templated,
    Text,
)
from formup._source.tree import Pairs, Scalar, Tree

_NAME = Text("a unit's name, such as 'nginx' or 'backup.timer'", r"\w[\w:.@\\-]{0,240}")
_SUFFIX = re.compile(r"\.(service|socket|timer|path|mount|automount|swap|target|slice)$")
_TEXTS = ("unit", "override")
_SECTION = re.compile(r"^\s*\[\w[\w-]*\]\s*$", re.MULTILINE)
_INSTALL = re.compile(r"^\s*\[Install\]", re.MULTILINE)

UNIT = Record(
    {
        "state": Key(
            Choice("started", "stopped", "any", "absent"),
            "`started` (default) or `stopped`; `any` for a unit that something else starts, as a"
            " timer does; `absent` to stop it and remove the files that formup has written for it",
        ),
        "enabled": Key(
            FLAG,
            "Whether it starts at boot. By default a started unit does, a stopped one does not,"
            " and any other is left as it is.",
        ),
        "on_change": Key(
            Choice("restart", "reload", "none"),
            "`restart` (default), `reload` or `none`: what happens to the running unit when a"
            " watched task or its own text has changed",
        ),
        "unit": Key(Text("the text of a unit file"), "The text of its unit file"),
        "override": Key(Text("the text of a drop-in"), "The text of a drop-in for it"),
    },
    {
        "name": "write the unit's name as the key, as in 'systemd: {nginx: {state: started}}'",
        "daemon_reload": "leave it out: systemd reloads its files when it has to",
        "running": "write 'state: started' or 'state: stopped'",
    },
)


class SystemdAction(DeclaredAction):
    """Defines, enables, starts and restarts systemd's units."""

    shape = Either(ListOf(_NAME), MapOf("unit", _NAME, UNIT))
    key = Key(Templated(shape), "[Units of systemd](actions.md#systemd) to define, start or stop")
    hook = "systemd"
    works_elsewhere = True
    leftovers = "unit files"

    def settings(self, given: Any, diagnostics: Diagnostics) -> Settings:
        """Return the units in the order in which they are started, with their defaults."""
        units: dict[str, dict[str, Any]] = {}
        for name, fields in entries(given):
            unit = _unit(name, fields, diagnostics)
            if units.setdefault(unit["name"], unit) != unit:
                diagnostics.error(f"{unit['name']} is listed twice", name.place, "keep one")
        return {"units": list(units.values())}

    def describe(self, settings: Settings) -> Iterator[str]:
        """Yield a line for each unit, and below it the lines of its texts."""
        for unit in settings["units"]:
            enabled, on_change = as_text(unit["enabled"]) or "any", unit["on_change"]
            yield f"{unit['name']}: {unit['state']}, enabled: {enabled}, on_change: {on_change}"
            for key in _TEXTS:
                if key in unit:
                    yield f"  {key}:"
                    yield from (f"    {line}" for line in unit[key].split("\n")[:-1])

    def holds(self, given: Any) -> Iterator[Holding]:
        """Yield each text. Several tasks may start and stop one unit."""
        for name, fields in entries(given):
            for key in fields.keys() & _TEXTS:
                phrase = f"writes the {key} of {_full_name(name.text)}"
                yield Holding(phrase, fields.place(key), value=fields[key].text)

    def arguments(self, builder: WorkBuilder) -> Settings:
        """Refuse a secret, since systemd tells any user what a unit file says."""
        arguments = super().arguments(builder)
        if arguments.get("is_secret"):
            message = "this has a secret, and every user of the node can read systemd's units"
            remedy = (
                "write it with 'files', and name that file in EnvironmentFile= or LoadCredential=;"
                " if it is none, give its parameter 'secret: false'"
            )
            builder.refuse(Diagnostic(message, self._context.place, remedy))
        return arguments

    def removal(self) -> Settings | None:
        """Return the units whose text is written out. The hook finds the others by their marks."""
        tree = self._tree
        given = (
            {n: v for n, (_, v) in tree.pairs.items()} if isinstance(tree, Pairs) else {"": tree}
        )
        if not any(map(_may_have_text, given.values())):
            return None
        defined = [
            _full_name(name)
            for name, keys in given.items()
            if isinstance(keys, Pairs) and "unit" in keys.pairs and not is_jinja(name)
        ]
        return {"owner": self._context.label, "defined": defined}


def _may_have_text(tree: Tree) -> bool:
    """Return whether a unit's settings have a text, or are an expression that may give one."""
    if isinstance(tree, Scalar):
        return is_jinja(tree.text[:2]) and tree.text.endswith("}")
    return isinstance(tree, Pairs) and bool(tree.pairs.keys() & _TEXTS)


def _full_name(name: str) -> str:
    return name if _SUFFIX.search(name) else f"{name}.service"


def _unit(given: Scalar, fields: Fields, diagnostics: Diagnostics) -> dict[str, Any]:
    name = _full_name(given.text)
    is_template = "@." in name
    state = fields.get("state", "any" if is_template else "started")
    if state == "absent":
        return {"name": name, "state": state, "enabled": False, "on_change": "none"}
    enabled = fields.get("enabled", {"started": True, "stopped": False}.get(state))
    if is_template and (state != "any" or enabled is not None):
        remedy = f"list each instance, such as {name.replace('@.', '@one.')}, with its own settings"
        diagnostics.error(f"{name} is a template, which does not run", given.place, remedy)
    texts = {key: fields[key].text.rstrip("\n") + "\n" for key in _TEXTS if key in fields}
    for key, text in texts.items():
        if not _SECTION.search(text):
            remedy = f"give the text itself, on lines of its own after '{key}: |'"
            message = "this has no line with a section, such as [Service]"
            diagnostics.error(message, fields.place(key), remedy)
            return {"name": name, "state": state, "enabled": enabled, "on_change": "none"}
    if enabled and "unit" in texts and not _INSTALL.search("".join(texts.values())):
        message = f"{name} has no [Install] section, so it would not start after a boot"
        target = "timers" if name.endswith(".timer") else "multi-user"
        remedy = f"add one with 'WantedBy={target}.target', or write 'enabled: false'"
        diagnostics.error(message, fields.place("unit"), remedy)
    on_change = fields.get("on_change", "restart")
    return {"name": name, "state": state, "enabled": enabled, "on_change": on_change} | texts
