"""Remembers the name that a Compose project has run under, which its volumes have too.

Compose takes it from the folder, so a renamed folder or a second checkout would start on empty
volumes. It is kept among the hook's arguments, which the state stores with each unit's audit.
"""

import re
from typing import Any

from msgspec import Struct

from formup._model.records import Snapshot


class ProjectName(Struct, frozen=True):
    """A project's names as the state stores them. Add fields with defaults, and rename none."""

    name: str
    default: str  # the one that it has had when its files gave none
    folder: str  # the name of its folder


def stored_names(snapshot: Snapshot) -> dict[str, ProjectName]:
    """Return the names of each task's project, by the label of the task."""
    audits = (record.spec.audit for record in snapshot.units.values())
    arguments = (audit.args for audit in audits if audit and audit.hook == "containers")
    return {each["owner"]: names for each in arguments if (names := names_in(each))}


def names_in(arguments: dict[str, Any]) -> ProjectName | None:
    """Return the names in the hook's stored arguments. The first release stored none."""
    return ProjectName(**arguments["project"]) if "project" in arguments else None


def former_name(arguments: dict[str, Any], containers: list[dict[str, Any]], name: str) -> str:
    """Return the name that the first release ran a project under, as its arguments show.

    Under the `name` that it would have now, the project has these `containers`.
    """
    then, now = (_engine_names(each) for each in (arguments.get("containers", []), containers))
    ends = [each.removeprefix(name) for each in now if each.startswith((f"{name}-", f"{name}_"))]
    starts = [each.removesuffix(end) for end in ends for each in then if each.endswith(end)]
    starts = [start for start in starts if re.fullmatch(r"[a-z0-9][a-z0-9_-]*", start)]
    return max([name, *sorted(starts, key=len)], key=starts.count)


def _engine_names(containers: list[dict[str, Any]]) -> list[str]:
    """Return the names of some containers, and of their volumes and first networks."""
    names = []
    for container in containers:
        networks = (w.partition("=")[2] for w in container["options"] if w.startswith("--network="))
        names += [container["name"], *(each["source"] for each in container["volumes"]), *networks]
    return list(dict.fromkeys(names))
