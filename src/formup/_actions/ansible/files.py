"""Finds the playbook of an `ansible` task, and all the files that it may read."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._actions.ansible.playbooks import PlaybookScanner, is_playbook
from formup._actions.base import ActionContext
from formup._model.errors import InputError
from formup._model.values import as_text
from formup._model.work import FileBundle
from formup._source.shapes import Fields
from formup._source.tree import Items, Pairs, Scalar, Tree
from formup._source.yaml11 import as_yaml

_PLAY = "formup-play.yml"


class PlaybookFiles(Struct, frozen=True, kw_only=True):
    """A task's playbook and its files. Every `Path` is absolute."""

    bundle: FileBundle  # all that the playbook may read
    root: Path  # the directory that the bundle's entries are relative to
    playbook: Path
    text: str | None  # the playbook, if formup has made it and there is no file at its path
    config: Path | None  # the user's ansible.cfg
    role_homes: tuple[Path, ...]  # directories of roles that Ansible would not find by itself
    collection_homes: tuple[Path, ...]  # likewise, each with an `ansible_collections` in it
    shipped_paths: dict[str, Any]  # where in the bundle a node finds the playbook and its settings


def find_files(fields: Fields, context: ActionContext, *, together: bool) -> PlaybookFiles:
    """Follow a task's playbook, task list or role to all that it may read.

    If the nodes run it `together`, Ansible works in the project's own folder. The bundle then
    only tells when to run it again, and is stored for a rollback.
    """
    scanner = PlaybookScanner(context)
    playbook, text = _playbook(fields, scanner, context)
    for path in fields.get("ship", ()):
        scanner.packer.add(context.expressions.locate(path))
    if together and scanner.config:
        scanner.packer.add(scanner.config)
    shipped_paths = {} if together else scanner.finish(playbook)
    return PlaybookFiles(
        bundle=scanner.packer.pack(),
        root=scanner.packer.root,
        playbook=_absolute(playbook),
        text=text,
        config=_absolute(scanner.config) if scanner.config else None,
        role_homes=tuple(map(_absolute, scanner.role_homes)),
        collection_homes=(),
        shipped_paths=shipped_paths,
    )


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _playbook(
    fields: Fields, scanner: PlaybookScanner, context: ActionContext
) -> tuple[Path, str | None]:
    """Add the playbook to the scanner. Return its path, and its text if it is no file."""
    kind = context.one_of(fields, ("tasks", "playbook", "role"))
    given: Tree = fields[kind]
    base = context.expressions.bases_at(context.place)[0]
    path = context.expressions.locate(given) if isinstance(given, Scalar) else base / _PLAY
    tree = (
        scanner.read(path, given.place) if isinstance(given, Scalar) and kind != "role" else given
    )
    if kind != "role" and not isinstance(tree, Items):
        raise InputError("this is neither a playbook nor a task list", "write a list", tree.place)
    if kind == "playbook" or is_playbook(tree):
        if not is_playbook(tree):
            remedy = "give each play its 'hosts', or name this file under 'tasks'"
            raise InputError("this is not a playbook", remedy, tree.place)
        if "gather_facts" in fields:
            message = "a playbook says by itself whether it gathers facts"
            raise InputError(message, "move the key there", fields.place("gather_facts"))
        text = as_yaml(tree) if tree is given else None
        scanner.add_playbook(path, tree, text)
        return path, text

    def word(text: str) -> Scalar:
        return Scalar(text, given.place, plain=text in ("true", "false"))

    def pairs(**values: Tree) -> Pairs:
        return Pairs({key: (word(key), value) for key, value in values.items()}, given.place)

    body = {"tasks": tree}
    if isinstance(given, Scalar):
        base = path.parent if kind == "tasks" or path.is_dir() else base
        name = word(path.name if kind == "tasks" or path.is_dir() else given.text)
        item = name if kind == "role" else pairs(import_tasks=name)
        body = {"roles" if kind == "role" else "tasks": Items([item], given.place)}
    facts = word(as_text(fields.get("gather_facts", True)))
    play = Items([pairs(hosts=word("all"), gather_facts=facts, **body)], given.place)
    scanner.add_playbook(base / _PLAY, play, as_yaml(play))
    return base / _PLAY, as_yaml(play)
