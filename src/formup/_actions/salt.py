"""The `salt` action."""

import fnmatch
import posixpath
from collections.abc import Iterator
from typing import Any

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.tool import DRIFT, TOOL_MEANING, ToolAction, plain_inputs
from formup._model.diagnostics import suggest
from formup._model.errors import InputError
from formup._model.values import Value, merged
from formup._model.work import FileBundle
from formup._source.bundles import pack_directory
from formup._source.common_shapes import PATH
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Either, Fields, Key, ListOf, Map, Record, Text
from formup._source.tree import Scalar, plain, texts

_STATE = Text("a state's name, such as 'nginx.config'", r"[\w*?\[][^ \t-\r,]*")
EXCLUDED = Record(
    {
        "id": Key(Text("a state's id"), "The state that has this id"),
        "sls": Key(_STATE, "A state's name, which must be in the tree"),
    }
)
SALT = Record(
    {
        "states": Key(
            ListOf(_STATE), "The states' names. Without it, the tree's `top.sls` decides."
        ),
        "tree": Key(ListOf(PATH), "The file roots. By default `salt`."),
        "pillar": Key(
            ListOf(PATH), "Pillar roots, with a `top.sls`. Every node gets all of their files."
        ),
        "exclude": Key(
            ListOf(Either(_STATE, EXCLUDED)),
            "States to leave out, each a name, or a map with `id` or `sls`",
        ),
        "config": Key(
            Map(),
            "More minion settings. The node's own `/etc/salt` is not read: Salt's cache, backups"
            " and grains are kept in `~/.formup`.",
        ),
        "drift": DRIFT,
    }
)


class SaltAction(ToolAction):
    """Applies Salt states without a master, from shipped trees of states and pillars."""

    key = Key(Either(ListOf(_STATE), SALT), TOOL_MEANING)
    hook = "salt"

    def __init__(self, given: list[Scalar] | Fields, context: ActionContext) -> None:
        fields = context.long_form(given, "states")

        def packed(paths: list[Scalar], noun: str) -> dict[str, FileBundle]:
            locate, folder = context.expressions.locate, context.expressions.folder
            return {
                f"{noun} in {p.text}": pack_directory(locate(p), p.place, folder) for p in paths
            }

        self.has_dry_run = fields.get("drift", True)
        self._trees = packed(fields.get("tree") or [Scalar("salt", context.place)], "states")
        self._pillars = packed(fields.get("pillar", []), "pillar")
        self._secrets = ShippedSecrets(e for each in self._pillars.values() for e in each.entries)
        context.expressions.folder.has_secrets |= self._secrets.are_likely
        files = [name for tree in self._trees.values() for name in _paths(tree)]
        excluded = [context.long_form(item, "sls") for item in fields.get("exclude", ())]
        _check_names(fields.get("states", []), excluded, files, context)
        self._settings = Value.public(
            {
                "states": texts(fields.get("states", ())),
                "exclude": [{key: name.text} for item in excluded for key, name in item.items()],
                "config": plain(fields["config"]) if "config" in fields else {},
                "sync": any(name.startswith("_") for name in files),
            }
        )

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Ship the trees, and return the settings with a pillar of the node's data and inputs."""
        for name, bundle in (self._trees | self._pillars).items():
            builder.add_bundle(name, bundle)
        member = builder.member
        builder.add_fingerprint("salt", self._settings)
        builder.add_fingerprint("node data", member.judged_data())
        builder.add_secrets(self._secrets.under(member.secrecy))
        builder.add_fingerprint("roles", Value.public(list(member.roles)))
        return {
            **self._settings.data,
            "trees": [bundle.digest for bundle in self._trees.values()],
            "pillars": [bundle.digest for bundle in self._pillars.values()],
            "pillar": merged(member.data, plain_inputs(builder)),
            "roles": member.roles,
        }


def _paths(tree: FileBundle) -> Iterator[str]:
    """Yield the paths in a tree, also those that lead through a link."""
    names = [entry.relative for entry in tree.entries]
    yield from (name[1:] for name in names)
    for link in (entry for entry in tree.entries if entry.kind == "link"):
        target = posixpath.normpath(posixpath.join(link.relative, "..", link.content)) + "/"
        yield from (
            f"{link.relative[1:]}/{n.removeprefix(target)}" for n in names if n.startswith(target)
        )


def _check_names(
    states: list[Scalar], excluded: list[Fields], files: list[str], context: ActionContext
) -> None:
    """Report the states that the tree lacks.

    Salt passes over an excluded name that it does not know, and so applies what was meant to be
    left out.
    """
    known = {
        name.removesuffix(".sls").removesuffix("/init").replace("/", ".")
        for name in files
        if name.endswith(".sls")
    }
    if not states and "top" not in known:
        raise InputError("the tree has no top.sls", "name the 'states' to apply")
    for name in [*states, *(item["sls"] for item in excluded if "sls" in item)]:
        if not fnmatch.filter(known, name.text.replace("/", ".").removesuffix(".init")):
            message = f"the tree has no state '{name.text}'"
            context.diagnostics.error(message, name.place, suggest(name.text, known))
