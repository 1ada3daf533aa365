"""Finds the playbook that an `ansible` task starts from, or makes one for its tasks or its role."""

import os
from pathlib import Path

from msgspec import Struct

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.locations import Locations, absolute
from formup._actions.ansible.syntax import is_playbook
from formup._actions.base import ActionContext
from formup._inventory.ansible.model import TAGS
from formup._model.errors import InputError
from formup._model.values import as_text
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.tree import Items, Pairs, Scalar, Tree
from formup._source.yaml11 import as_yaml

_PLAY = "formup-play.yml"


class Entry(Struct, frozen=True):
    """The playbook that Ansible is started with."""

    path: Path
    tree: Tree
    text: str | None = None  # if formup has made it, so that there is no file at its path


def entry_of(fields: Fields, context: ActionContext) -> Entry:
    """Return a task's playbook. Raise InputError if the task names none."""
    kind = context.one_of(fields, ("tasks", "playbook", "role"))
    given: Tree = fields[kind]
    base = context.expressions.bases_at(context.place)[0]
    path = context.expressions.locate(given) if isinstance(given, Scalar) else base / _PLAY
    tree = given
    if isinstance(given, Scalar) and kind != "role":
        if not os.path.lexists(path) and _is_in_a_collection(given.text, context):
            return _made(base, _pairs(given, import_playbook=given), given)
        source = context.expressions.folder.read(path, given.place)
        tree = parse(source, context.diagnostics, TAGS)
    if kind != "role" and not isinstance(tree, Items):
        raise InputError("this is neither a playbook nor a task list", "write a list", tree.place)
    if kind == "playbook" or is_playbook(tree):
        if not is_playbook(tree):
            remedy = "give each play its 'hosts', or name this file under 'tasks'"
            raise InputError("this is not a playbook", remedy, tree.place)
        if "gather_facts" in fields:
            message = "a playbook says by itself whether it gathers facts"
            raise InputError(message, "move the key there", fields.place("gather_facts"))
        return Entry(path, tree, as_yaml(tree) if tree is given else None)
    body = {"tasks": tree}
    if isinstance(given, Scalar):
        is_path = kind == "tasks" or path.is_dir()
        base, name = (path.parent, path.name) if is_path else (base, given.text)
        item: Tree = _word(given, name)
        item = item if kind == "role" else _pairs(given, import_tasks=item)
        body = {"roles" if kind == "role" else "tasks": Items([item], given.place)}
    facts = _word(given, as_text(fields.get("gather_facts", True)))
    return _made(base, _pairs(given, hosts=_word(given, "all"), gather_facts=facts, **body), given)


def _is_in_a_collection(name: str, context: ActionContext) -> bool:
    """Return whether a name such as `acme.shop.site` is that of a playbook in a collection.

    One that only Ansible can find counts too, unless the name looks like a file's.
    """
    if name.count(".") < 2 or not name.replace(".", "_").isidentifier():
        return False
    bases = context.expressions.bases_at(context.place)
    locations = Locations(AnsibleConfig(bases, context.expressions.folder, context.place), bases)
    return not name.endswith((".yml", ".yaml")) or bool(
        locations.playbook(name, absolute(bases[0]))
    )


def _made(directory: Path, play: Pairs, origin: Tree) -> Entry:
    tree = Items([play], origin.place)
    return Entry(directory / _PLAY, tree, as_yaml(tree))


def _word(origin: Tree, text: str) -> Scalar:
    return Scalar(text, origin.place, plain=text in ("true", "false"))


def _pairs(origin: Tree, **values: Tree) -> Pairs:
    return Pairs({key: (_word(origin, key), value) for key, value in values.items()}, origin.place)
