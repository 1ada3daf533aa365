"""Which stack a command is about: by an entry of `stacks`, or by the names of the file."""

import contextlib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from formup._clusterfile import schema
from formup._clusterfile.cluster import read_document, top_key
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic, Diagnostics, suggest
from formup._model.errors import InputError, RefusedError
from formup._source.folder import Folder
from formup._source.shapes import Fields
from formup._source.tree import Pairs, Scalar
from formup._stack.options import Options, state_of
from formup._state.database import Database
from formup._state.stacks import units_of_other_stacks


def checked_name(name: str) -> str:
    if not re.fullmatch(schema.NAME_PATTERN, name, re.ASCII):
        raise InputError(f"--name: '{name}' is not a stack name", f"write {schema.NAME.expected}")
    return name


def name_of(
    options: Options,
    stated: Scalar | None,
    stacks: Mapping[str, str],
    applied: Sequence[str],
    diagnostics: Diagnostics,
) -> str:
    """The name of a stack without `--name`.

    `stacks` are those of the state, each with its file, and this file has `applied` some of them.
    """
    if stated:
        if applied and stated.text not in applied:
            diagnostics.warn(
                f"this file was applied as stack '{applied[0]}', and '{stated.text}' is a new one",
                stated.place,
                f"put the name back, or remove the old one with 'destroy --name {applied[0]}'",
            )
        return stated.text
    if options.state_url:
        raise nameless()
    if len(applied) == 1:
        return applied[0]
    if stacks.get(name := name_after(options.file)):
        message = f"the state has a stack '{name}' from another file, {stacks[name]}"
        raise InputError(message, "say which one this is, with a 'name' key or --name")
    return name


def name_after(file: Path) -> str:
    """The name of a stack whose file gives none."""
    file = file.absolute()
    word = file.parent.name if file.stem == "formup" else file.stem.removesuffix(".j2")
    return re.sub(r"[^\w.-]+", "-", word, flags=re.ASCII).strip("-.")[:100] or "stack"


def nameless() -> InputError:
    """A folder's name differs from one colleague to the next, and many projects share one."""
    return InputError("a stack in a shared state needs a name", "add a 'name' key, or --name")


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
    place = document.pairs["stacks"][0].place
    if not options.name:
        remedy = f"give --name or FORMUP_STACK one of: {', '.join(entries)}"
        raise InputError("this file serves several stacks, and none is picked", remedy, place)
    if (picked := _picked(options.name, prefix, entries)) is None:
        remedy = suggest(options.name, entries)
        raise InputError(f"no entry of 'stacks' matches '{options.name}'", remedy, place)
    name, entry = picked
    filled = _filled(replace(options, name=name), entry)
    if filled.state_url and not (stated or "name" in entry):
        raise InputError(str(nameless()), "add a 'name' key", place)
    return filled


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


def _picked(word: str, prefix: str, entries: Mapping[str, Fields]) -> tuple[str, Fields] | None:
    """The stack's name and its entry. `word` is a key, or that name as `formup stacks` has it."""

    def by_key(key: str) -> tuple[str, Fields] | None:
        globbed = (entry for glob, entry in entries.items() if fnmatch.fnmatchcase(key, glob))
        entry = entries[key] if key in entries else next(globbed, None)
        return None if entry is None else (entry.text("name") or f"{prefix}-{key}", entry)

    if word not in entries:
        for entry in entries.values():
            if entry.text("name") == word:
                return word, entry
        if (whole := by_key(word.removeprefix(f"{prefix}-"))) and whole[0] == word:
            return whole
    is_name = re.fullmatch(schema.NAME_PATTERN, word, re.ASCII)
    return by_key(word) if is_name else None


def _filled(options: Options, entry: Fields) -> Options:
    """What the command gives wins over the entry. Its `-e` files come after the entry's."""
    folder, base = Folder(), options.file.parent

    def path(key: str) -> Path | None:
        return folder.locate(entry[key].text, base) if key in entry else None

    given = {path.resolve() for path in options.param_files}
    files = [folder.locate(each.text, base) for each in entry.get("params_file", ())]
    options = replace(
        options,
        nodes=options.nodes or path("nodes"),
        ssh_config=options.ssh_config or path("ssh_config"),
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


def refuse_a_second_stack(database: Database, name: str, blueprint: Blueprint) -> None:
    """A new stack that would repeat another's units on real hosts is that one, misnamed."""
    hosts = [node for node, its in blueprint.nodes.items() if its.transport != "local"]
    for other, task, node in units_of_other_stacks(database, name, hosts):
        if task in blueprint.tasks:
            message = (
                f"'{name}' is a new stack, and stack '{other}' has run {task} on {node} already"
            )
            commands = (
                Command("if that one is meant", ("--name", other)),
                Command("to have a second one there", ("--name", name)),
            )
            remedy = "see whether --name is missing, or the file or its 'name' has changed"
            raise RefusedError.of([Diagnostic(message, None, remedy, commands=commands)])
