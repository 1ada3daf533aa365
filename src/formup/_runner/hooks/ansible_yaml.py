"""Writes values as the YAML that Ansible reads, with its tags."""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def as_yaml(value: "Any", final: bool) -> str:
    """Write a value as YAML.

    If it is `final`, its texts are tagged so that Ansible takes none for a template, which JSON
    cannot say.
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
    if isinstance(value, dict):
        pairs = ("? %s : %s" % (as_yaml(k, final), as_yaml(v, final)) for k, v in value.items())
        return "{%s}" % ",\n".join(pairs)
    return json.dumps(value)
