"""Writes data as the text of a file: JSON, YAML or INI."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from formup._model.errors import InputError
from formup._model.values import as_text

_INI_KEY = re.compile(r"[^\s=\[#;](?:[^\n\r=]*[^\s=])?")
_INI_SECTION = re.compile(r"[^\n\r\[\]]+")


def as_json(data: Any) -> str:
    """Return data as indented JSON."""
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


class _Dumper(yaml.SafeDumper):
    """Writes YAML that means the same to readers of versions 1.1 and 1.2, and has no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        """Have a value that occurs twice written twice."""
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Write text of several lines as a block, and quote what another reader might type."""
        style = "|" if "\n" in data else None
        if re.fullmatch(r"[yYnN]|[-+]?(0[oOxXbB]\w+|[\d_.]*\d[\d_.]*([eE][-+]?\d+)?)", data):
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(data: Any) -> str:
    """Return data as YAML, with its keys in their order."""
    plain = json.loads(json.dumps(data))
    text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
    return text if isinstance(plain, dict | list) else text.removesuffix("...\n")


def as_ini(data: Any) -> str:
    """Return a map as an INI file. Raise InputError for what such a file cannot hold."""
    if not isinstance(data, dict):
        raise InputError("'ini' is a map of sections", "write {SECTION: {KEY: VALUE}}")
    outside = {key: value for key, value in data.items() if not _sections(value)}
    parts = ["".join(_settings(outside))] if outside else []
    for name, value in data.items():
        for section in _sections(value):
            if not _INI_SECTION.fullmatch(as_text(name)):
                raise InputError("a section's name is one line without brackets", "rename it")
            parts.append(f"[{name}]\n" + "".join(_settings(section)))
    return "\n".join(parts)


def _sections(value: Any) -> list[dict[str, Any]]:
    """Return the sections that a top-level value stands for. A plain setting stands for none."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, dict) for item in items) else []


def _settings(section: dict[str, Any]) -> Iterator[str]:
    for key, value in section.items():
        if not _INI_KEY.fullmatch(name := as_text(key)):
            message = "an INI key is one line without '=', and starts with none of [ # ;"
            raise InputError(message, "rename it, or write the file with 'template'")
        for item in value if isinstance(value, list) else [value]:
            text = as_text(item)
            if isinstance(item, dict | list) or re.search("[\n\r]", text):
                message = f"the INI key '{name}' can hold only one line of text, or a list of them"
                raise InputError(message, "join it into one, or write the file with 'template'")
            yield f"{name}\n" if item is None else f"{name} ={' ' if text else ''}{text}\n"


FORMATS: dict[str, Callable[[Any], str]] = {"json": as_json, "yaml": as_yaml, "ini": as_ini}
