"""Picks a command's entry of `stacks`, and fills its options in from that."""

import contextlib
import fnmatch
import functools
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import FormupError, InputError
from formup._model.names import name_after
from formup._source.folder import Folder
from formup._source.shapes import Fields
from formup._stack.duplicates import is_from_file
from formup._stack.main_file import MainFile
from formup._stack.options import Entry, Options, state_fields, with_variables
from formup._stack.workspace import NAME_REQUIRED
from formup._state.stacks import applied_stacks, stacks_in


def with_entry(options: Options, file: MainFile, *, needs_entry: bool) -> Options:
    """Return the options, filled in from the entry of `stacks` that their name picks.

    A file without entries changes nothing. Unless the command `needs_entry`, it may pick none.
    """
    document = file.document
    if not (document and "stacks" in document.pairs and (options.name or needs_entry)):
        return options
    found = Diagnostics()
    listed, stated = file.top_key("stacks", found), file.top_key("name", found)
    if found.errors:
        raise InputError.of(found.sorted())
    entries: dict[str, Fields] = {key.text: entry for key, entry in listed}
    if not entries:
        return options
    prefix = stated.text if stated else name_after(options.file)
    place, word = document.pairs["stacks"][0].place, options.name
    if not word:
        remedy = f"give --name or FORMUP_STACK one of: {', '.join(entries)}"
        raise InputError("this file serves several stacks, and none is picked", remedy, place)

    key_of = functools.partial(_key_of, prefix, entries)
    picked = _picked(word, prefix, entries)
    if picked is None:
        if word in _stacks_of(options):
            return replace(options, entry=Entry(None, place, key_of))
        raise InputError(f"no entry of 'stacks' matches '{word}'", suggest(word, entries), place)
    name, key = picked
    fields = entries[key]
    filled = _filled(replace(options, name=name), fields)
    if filled.state_url and not (stated or "name" in fields):
        raise InputError(NAME_REQUIRED, "add a 'name' key", place)
    files = (_path(options, fields, "nodes"), _path(options, fields, "ssh_config"))
    if key_of(word) is None and _was_applied_without_entries(filled, word):
        return replace(filled, name=word, entry=Entry(None, place, key_of, *files))
    return replace(filled, entry=Entry(key, place, key_of, *files))


def _picked(word: str, prefix: str, entries: Mapping[str, Fields]) -> tuple[str, str] | None:
    """Return the stack's name and its entry's key. `word` is a key, or a name in the state."""

    def by_key(word: str) -> tuple[str, str] | None:
        globs = (glob for glob in entries if fnmatch.fnmatchcase(word, glob))
        key = word if word in entries else next(globs, None)
        return None if key is None else (entries[key].text("name") or f"{prefix}-{word}", key)

    if word not in entries:
        for key, entry in entries.items():
            if entry.text("name") == word:
                return word, key
        if (whole := by_key(word.removeprefix(f"{prefix}-"))) and whole[0] == word:
            return whole
    is_name = re.fullmatch(schema.NAME_PATTERN, word, re.ASCII)
    return by_key(word) if is_name else None


def _key_of(prefix: str, entries: Mapping[str, Fields], name: str) -> str | None:
    """Return the key of the entry that gives a stack this name."""
    words = (name, name.removeprefix(f"{prefix}-"), *entries)
    picks = filter(None, (_picked(word, prefix, entries) for word in words))
    return next((key for given, key in picks if given == name), None)


def _stacks_of(options: Options) -> list[str]:
    """Return the names in the state. Whoever needs one that cannot be read will say so."""
    with (
        contextlib.suppress(FormupError),
        contextlib.closing(with_variables(options).store().open(create=False)) as database,
    ):
        return stacks_in(database)
    return []


def _was_applied_without_entries(options: Options, word: str) -> bool:
    """Return whether this file's stack is called just `word`, and its entry was never applied."""
    options = with_variables(options)
    with (
        contextlib.suppress(FormupError),
        contextlib.closing(options.store().open(create=False)) as database,
    ):
        is_only = options.name not in stacks_in(database) and word in applied_stacks(database)
        return is_only and bool(is_from_file(options, database, word))
    return False


def _path(options: Options, entry: Fields, key: str) -> Path | None:
    return Folder().locate(entry[key].text, options.file.parent) if key in entry else None


def _filled(options: Options, entry: Fields) -> Options:
    """Add an entry's files and state. The command's own win, and its `-e` files come last."""
    folder, base = Folder(), options.file.parent
    given = {path.resolve() for path in options.param_files}
    files = [folder.locate(each.text, base) for each in entry.get("params_file", ())]
    files = [file for file in files if file.resolve() not in given]
    options = replace(
        options,
        nodes=options.nodes or _path(options, entry, "nodes"),
        ssh_config=options.ssh_config or _path(options, entry, "ssh_config"),
        param_files=[*files, *options.param_files],
    )
    if "state" not in entry or options.state or options.state_url:
        return options
    try:
        where = state_fields(entry["state"].text)
    except InputError as error:
        raise InputError(str(error), error.remedy, entry["state"].place) from None
    if where.get("state"):
        where = {"state": folder.locate(str(where["state"]), base)}
    return replace(options, **where)
