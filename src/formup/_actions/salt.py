"""The `salt` action."""

import fnmatch
import posixpath
from collections.abc import Iterator
from typing import Any

from formup._actions import spelled_out
from formup._actions.base import ActionContext, ToolAction, WorkBuilder, plain_inputs, texts
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import Value, merged
from formup._model.work import FileBundle
from formup._source.bundles import pack_directory
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Fields
from formup._source.tree import Scalar, plain


def read(given: list[Scalar] | Fields, reading: ActionContext) -> "SaltAction":
    return SaltAction(spelled_out(given, "states", reading), reading)


class SaltAction(ToolAction):
    hook = "salt"

    def __init__(self, fields: Fields, reading: ActionContext) -> None:
        def packed(paths: list[Scalar], noun: str) -> dict[str, FileBundle]:
            locate, folder = reading.expressions.locate, reading.expressions.folder
            return {
                f"{noun} in {p.text}": pack_directory(locate(p), p.place, folder) for p in paths
            }

        self.has_dry_run = fields.get("drift", True)
        self._trees = packed(fields.get("tree") or [Scalar("salt", reading.place)], "states")
        self._pillars = packed(fields.get("pillar", []), "pillar")
        self._secrets = ShippedSecrets(e for its in self._pillars.values() for e in its.entries)
        reading.expressions.folder.has_secrets |= self._secrets.are_likely
        files = [name for tree in self._trees.values() for name in _paths(tree)]
        excluded = fields.get("exclude", ())
        _check_names(fields.get("states", []), excluded, files, reading)
        self._settings = Value.public(
            {
                "states": texts(fields.get("states", ())),
                "exclude": [
                    {key: value.text}
                    for item in excluded
                    for key, value in ({"sls": item} if isinstance(item, Scalar) else item).items()
                ],
                "config": plain(fields["config"]) if "config" in fields else {},
                "sync": any(name.startswith("_") for name in files),
            }
        )

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        for name, parcel in (self._trees | self._pillars).items():
            builder.add_parcel(name, parcel)
        member = builder.member
        builder.add_part("salt", self._settings)
        builder.add_part("node data", member.judged_data())
        builder.add_secrets(self._secrets.under(member.secrecy))
        builder.add_part("roles", Value.public(list(member.roles)))
        return {
            **self._settings.data,
            "trees": [parcel.digest for parcel in self._trees.values()],
            "pillars": [parcel.digest for parcel in self._pillars.values()],
            "pillar": merged(member.data, plain_inputs(builder)),
            "roles": member.roles,
        }


def _paths(tree: FileBundle) -> Iterator[str]:
    """Also those that lead through a link."""
    names = [entry.relative for entry in tree.entries]
    yield from (name[1:] for name in names)
    for link in (entry for entry in tree.entries if entry.kind == "link"):
        target = posixpath.normpath(posixpath.join(link.relative, "..", link.content)) + "/"
        yield from (
            f"{link.relative[1:]}/{n.removeprefix(target)}" for n in names if n.startswith(target)
        )


def _check_names(
    states: list[Scalar], excluded: list[Scalar | Fields], files: list[str], reading: ActionContext
) -> None:
    """Salt passes over an excluded name that it does not know, and so applies what was meant."""
    known = {
        name.removesuffix(".sls").removesuffix("/init").replace("/", ".")
        for name in files
        if name.endswith(".sls")
    }
    if not states and "top" not in known:
        raise InputError("the tree has no top.sls", "name the 'states' to apply")
    names = [item if isinstance(item, Scalar) else item.get("sls") for item in excluded]
    for name in filter(None, [*states, *names]):
        if not fnmatch.filter(known, name.text.replace("/", ".").removesuffix(".init")):
            message = f"the tree has no state '{name.text}'"
            reading.diagnostics.error(message, name.place, suggest(name.text, known))
