"""Picks a command's entry of `stacks`, and fills its options in from that."""

import contextlib
import fnmatch
import functools
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._clusterfile.cluster import read_document, top_key
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import FormupError, InputError
from formup._model.names import name_after
from formup._source.folder import Folder
from formup._source.shapes import Fields
from formup._source.tree import Pairs
from formup._stack.duplicates import is_from_the_file
from formup._stack.naming import nameless
from formup._stack.options import Entry, Options, state_of, with_environment
from formup._state.export import stacks_in
from formup._state.stacks import applied_stacks


def with_entry(options: Options, *, needs_one: bool = True) -> Options:
    """The options, filled in from the entry of `stacks` that their name picks, if there are any."""
    document = _document_with_stacks(options)
    if document is None or not (options.name or needs_one):
        return options
    found = Diagnostics()
    listed, stated = top_key(document, "stacks", found), top_key(document, "name", found)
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
    if (picked := _picked(word, prefix, entries)) is None:
        if word in _stacks_of(options):
            return replace(options, entry=Entry(None, place, key_of))
        raise InputError(f"no entry of 'stacks' matches '{word}'", suggest(word, entries), place)
    name, fields = picked[0], entries[picked[1]]
    filled = _filled(replace(options, name=name), fields)
    if filled.state_url and not (stated or "name" in fields):
        raise InputError(str(nameless()), "add a 'name' key", place)
    name, key = (word, None) if key_of(word) is None and _hides(filled, word) else picked
    files = (_path(options, fields, "nodes"), _path(options, fields, "ssh_config"))
    return replace(filled, name=name, entry=Entry(key, place, key_of, *files))


def _document_with_stacks(options: Options) -> Pairs | None:
    """A file that cannot be read is left to whoever needs the rest of it."""
    folder = Folder(documents=options.documents)
    with contextlib.suppress(InputError):
        # Most files are spared being parsed twice.
        if "stacks" in folder.read(options.file).text:
            document = read_document(options.file, folder, Diagnostics())
            is_template = "heat_template_version" in document.pairs
            return document if "stacks" in document.pairs and not is_template else None
    return None


def _picked(word: str, prefix: str, entries: Mapping[str, Fields]) -> tuple[str, str] | None:
    """The stack's name and its entry's key. `word` is a key, or a name as the state has it."""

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
    """The key of the entry that gives a stack this name."""
    words = (name, name.removeprefix(f"{prefix}-"), *entries)
    picks = filter(None, (_picked(word, prefix, entries) for word in words))
    return next((key for given, key in picks if given == name), None)


def _stacks_of(options: Options) -> list[str]:
    """Whoever needs a state that cannot be read will say so."""
    with (
        contextlib.suppress(FormupError),
        contextlib.closing(with_environment(options).store().open(create=False)) as database,
    ):
        return stacks_in(database)
    return []


def _hides(options: Options, word: str) -> bool:
    """Whether the entry was never applied, and `word` is what this file's stack was called."""
    options = with_environment(options)
    with (
        contextlib.suppress(FormupError),
        contextlib.closing(options.store().open(create=False)) as database,
    ):
        is_only = options.name not in stacks_in(database) and word in applied_stacks(database)
        return is_only and bool(is_from_the_file(options, database, word))
    return False


def _path(options: Options, entry: Fields, key: str) -> Path | None:
    return Folder().locate(entry[key].text, options.file.parent) if key in entry else None


def _filled(options: Options, entry: Fields) -> Options:
    """What the command gives wins over the entry. Its `-e` files come after the entry's."""
    folder, base = Folder(), options.file.parent
    given = {path.resolve() for path in options.param_files}
    files = [folder.locate(each.text, base) for each in entry.get("params_file", ())]
    options = replace(
        options,
        nodes=options.nodes or _path(options, entry, "nodes"),
        ssh_config=options.ssh_config or _path(options, entry, "ssh_config"),
        param_files=[
            *(file for file in files if file.resolve() not in given),
            *options.param_files,
        ],
    )
    if "state" not in entry or options.state or options.state_url:
        return options
    try:
        where = state_of(entry["state"].text)
    except InputError as error:
        raise InputError(str(error), error.remedy, entry["state"].place) from None
    if where.get("state"):
        where = {"state": folder.locate(str(where["state"]), base)}
    return replace(options, **where)
