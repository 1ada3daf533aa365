"""Writes values as the YAML that Ansible reads, with its tags."""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def as_yaml(value: "Any", final: bool) -> str:
    """Write a value as YAML.

    If it is `final`, its texts are tagged so that Ansible takes none for a template, which JSON
    cannot say. A map whose one key starts with `__ansible_` marks some other such thing.
    """
    if isinstance(value, str):
        text = '"%s"' % value.encode("unicode_escape").decode().replace('"', '\\"')
        return "!unsafe " + text if final and ("{" in value or "#jinja2" in value) else text
    if isinstance(value, list):
        return "[%s]" % ", ".join(as_yaml(item, final) for item in value)
    if isinstance(value, dict) and list(value) == ["__ansible_unsafe"]:
        return as_yaml(value["__ansible_unsafe"], True)
    if isinstance(value, dict) and list(value) == ["__ansible_vault"]:
        return "!vault " + as_yaml(value["__ansible_vault"], False)
    if not final and isinstance(value, dict) and list(value) == ["__ansible_plain"]:
        return "%s " % value["__ansible_plain"]  # Without quotes, a date is one.
    if isinstance(value, dict):
        has_typed_keys = not final and list(value) == ["__ansible_pairs"]
        entries = value["__ansible_pairs"] if has_typed_keys else value.items()
        pairs = ("? %s : %s" % (as_yaml(k, final), as_yaml(v, final)) for k, v in entries)
        return "{%s}" % ",\n".join(pairs)
    return json.dumps(value)
