"""Refuses to set a live cluster up a second time, under another stack's name."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command, Diagnostic
from formup._model.errors import FormupError, InputError, RefusedError
from formup._model.names import name_after
from formup._model.records import Snapshot
from formup._stack.files import NODES
from formup._stack.options import Entry, Options
from formup._state.database import Database
from formup._state.definitions import Definitions
from formup._state.kept import kept_files
from formup._state.sqlite import FileStore
from formup._state.stacks import applied_stacks, key_id, units_of_other_stacks
from formup._state.views import Views

if TYPE_CHECKING:
    from formup._stack.workspace import Workspace


class _Rival(Struct, frozen=True):
    """Another stack that has run one of the file's tasks on a node of the same name."""

    name: str
    task: str
    node: str
    is_local: bool
    has_same_route: bool

    def __str__(self) -> str:
        return f"stack '{self.name}' has run {self.task} on {self.node} already"


def refuse_a_duplicate(stack: "Workspace", blueprint: Blueprint, snapshot: Snapshot) -> None:
    """Raises RefusedError if the stack would repeat another's work, and that looks like a slip."""
    options = stack.options
    if options.is_rehearsal or options.is_submitted:
        return
    if options.entry:
        if not snapshot.units:
            _refuse_a_renamed_entry(stack, options.entry, blueprint)
        if options.given_nodes:
            _refuse_anothers_nodes(stack, options.entry, blueprint, snapshot)
    elif not snapshot.units:
        _refuse_another_name(stack, blueprint)


def refuse_if_unlisted(options: Options) -> None:
    """A stack that no entry names can be looked at and destroyed, but the file is not for it."""
    if options.entry and options.entry.key is None:
        raise InputError(
            f"no entry of 'stacks' names the stack '{options.name}', which the state has",
            f"write 'name: {options.name}' in the entry that is for it, or destroy it",
            options.entry.place,
        )


def is_from_the_file(options: Options, database: Database, stack: str) -> bool | None:
    """Whether a stack was applied from the file of these options. None if the state cannot tell."""
    paths: list[str | os.PathLike[str]] = []
    if (origin := applied_stacks(database).get(stack)) and not options.state_url:
        paths.append(options.state_path.parent / origin)
    definitions = Definitions(database, stack, options.vault(key_id(database, stack)))
    with contextlib.suppress(FormupError):  # It may have another key.
        paths += [definitions.get(run).file for run in definitions.runs()[:1]]
    if os.path.realpath(options.file) in map(os.path.realpath, paths):
        return True
    # A path tells nothing once the project has moved, nor in a state that several checkouts share.
    is_known = any(map(os.path.exists, paths)) and not (options.state_url or options.state)
    return False if is_known else None


def _refuse_another_name(stack: "Workspace", blueprint: Blueprint) -> None:
    """For a file without `stacks`. A name that the command gives is taken as meant."""
    options, database = stack.options, stack.database()
    is_given = options.name and not options.is_name_stated
    # While the file had `stacks`, the given name stood for this one.
    of_an_entry = f"{stack.stated_name or name_after(options.file)}-{stack.name}"
    if is_given and of_an_entry not in applied_stacks(database):
        return
    for rival in _rivals(database, stack.name, blueprint, list(blueprint.nodes)):
        if is_given:
            is_slip = rival.name == of_an_entry and _is_kin(options, database, rival, blueprint)
        else:
            is_renamed = stack.origin and applied_stacks(database).get(rival.name) == stack.origin
            is_slip = bool(is_renamed) or not rival.is_local
        if is_slip:
            commands = [Command("if that one is meant", ("--name", rival.name))]
            remedy = "for a second stack there, choose another name"
            if not is_given:
                commands.append(Command("to have a second one there", ("--name", stack.name)))
                remedy = "see whether --name is missing, or the file or its 'name' has changed"
            message = f"'{stack.name}' is a new stack, and {rival}"
            raise RefusedError.of([Diagnostic(message, None, remedy, commands=(*commands,))])


def _refuse_a_renamed_entry(stack: "Workspace", entry: Entry, blueprint: Blueprint) -> None:
    for options, database in _states(stack):
        for rival in _rivals(database, stack.name, blueprint, list(blueprint.nodes)):
            if entry.key_of(rival.name) is None and _is_kin(options, database, rival, blueprint):
                raise RefusedError(
                    f"'{stack.name}' is a new stack, and {rival}, and no entry names that one",
                    f"if it is the same, write 'name: {rival.name}' in the entry '{entry.key}';"
                    " if both are meant, add another entry with that 'name'",
                    entry.place,
                )


def _refuse_anothers_nodes(
    stack: "Workspace", entry: Entry, blueprint: Blueprint, snapshot: Snapshot
) -> None:
    worked = {node for _, node in snapshot.units}
    arriving = [name for name in blueprint.nodes if name not in worked]
    database, given = stack.database(), stack.options.given_nodes
    assert given
    for rival in _rivals(database, stack.name, blueprint, arriving):
        if entry.key_of(rival.name) == entry.key:
            continue  # The stacks of one glob are meant to be alike.
        if rival.is_local:
            kept = kept_files(database, rival.name)
            is_its = bool(kept and stack.keeping.files.is_among(given, kept.files.get(NODES, ())))
        else:
            is_its = rival.has_same_route
        if is_its:
            message = f"--nodes would bring '{stack.name}' to the nodes of another: {rival}"
            remedy = (
                "leave --nodes out; if both stacks are meant to be there, name that file under"
                f" 'nodes' in the entry '{entry.key}'"
            )
            meant = Command("if that one is meant", ("--name", rival.name))
            commands = (meant,) if entry.key_of(rival.name) else ()
            raise RefusedError.of([Diagnostic(message, None, remedy, commands=commands)])


def _rivals(database: Database, stack: str, blueprint: Blueprint, nodes: list[str]) -> list[_Rival]:
    shared: dict[str, dict[str, str]] = {}
    for other, task, node in units_of_other_stacks(database, stack, nodes):
        if task in blueprint.tasks:
            shared.setdefault(other, {}).setdefault(node, task)
    rivals = []
    for other, tasks in shared.items():
        known = Views(database, other, live=False).entries("nodes")
        found = (
            _Rival(
                other,
                task,
                node,
                blueprint.nodes[node].transport == "local",
                node in known and known[node].node.route == blueprint.nodes[node].route,
            )
            for node, task in tasks.items()
        )
        # The node that is most surely the same machine speaks for all.
        rivals.append(min(found, key=lambda rival: (rival.is_local, not rival.has_same_route)))
    return rivals


def _is_kin(options: Options, database: Database, rival: _Rival, blueprint: Blueprint) -> bool:
    """Whether it has come from this file. Where paths cannot tell, most of its tasks do."""
    if (is_known := is_from_the_file(options, database, rival.name)) is not None:
        return is_known
    tasks = Views(database, rival.name, live=False).entries("tasks").keys()
    return 2 * len(tasks & blueprint.tasks.keys()) > len(tasks)


def _states(stack: "Workspace") -> Iterator[tuple[Options, Database]]:
    """Its own, and the one beside the file, which it has had before an entry gave it `state`."""
    yield stack.options, stack.database()
    usual = replace(stack.options, state=None, state_url=None)
    if stack.options.state_url or usual.state_path != stack.options.state_path:
        with contextlib.closing(FileStore(usual.state_path).open(create=False)) as database:
            yield usual, database
