"""Refuses to set a live cluster up a second time, under another stack's name."""

import contextlib
import os
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Command
from formup._model.errors import FormupError, InputError, RefusedError
from formup._model.kept import Kept
from formup._model.names import name_after
from formup._model.records import Snapshot
from formup._stack.option_files import NODES
from formup._stack.options import Entry, Options
from formup._stack.project import Project
from formup._stack.workspace import Workspace
from formup._state.database import Database
from formup._state.definitions import Definitions
from formup._state.kept import kept_files
from formup._state.sqlite import FileStore
from formup._state.stacks import applied_stacks, key_id, units_of_other_stacks
from formup._state.views import Views


class _Rival(Struct, frozen=True):
    """Another stack that has run one of the file's tasks on a node of the same name."""

    name: str
    task: str
    node: str
    is_local: bool
    has_same_route: bool

    def __str__(self) -> str:
        return f"stack '{self.name}' has run {self.task} on {self.node} already"


def refuse_duplicate(project: Project, blueprint: Blueprint, snapshot: Snapshot) -> None:
    """Raise RefusedError if the stack would repeat another's work, and that looks like a slip."""
    workspace, options = project.workspace, project.workspace.options
    if options.stand_ins or options.is_submitted:
        return
    if options.entry:
        if not snapshot.units:
            _refuse_renamed_entry(workspace, options.entry, blueprint)
        if options.given_nodes:
            _refuse_other_stacks_nodes(project, options.entry, blueprint, snapshot)
    elif not snapshot.units:
        _refuse_another_name(workspace, blueprint)


def refuse_if_unlisted(options: Options) -> None:
    """Raise InputError for a stack that no entry names. It can only be looked at, or destroyed."""
    if options.entry and options.entry.key is None:
        raise InputError(
            f"no entry of 'stacks' names the stack '{options.name}', which the state has",
            f"write 'name: {options.name}' in the entry that is for it, or destroy it",
            options.entry.place,
        )


def is_from_file(options: Options, database: Database, stack: str) -> bool | None:
    """Return whether a stack was applied from the options' file, or None if that is not known."""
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


def _refuse_another_name(workspace: Workspace, blueprint: Blueprint) -> None:
    """Refuse a new name for a file without `stacks`. One that the command gives is meant."""
    options, database = workspace.options, workspace.database()
    origins = applied_stacks(database)
    is_given = options.name and not options.is_name_stated
    # While the file had `stacks`, the given name stood for this one.
    stated = workspace.main_file.stated_name
    of_an_entry = f"{stated.text if stated else name_after(options.file)}-{workspace.name}"
    if is_given and of_an_entry not in origins:
        return
    for rival in _rivals(database, workspace.name, blueprint, list(blueprint.nodes)):
        if is_given:
            is_its_entry = rival.name == of_an_entry
            is_slip = is_its_entry and _is_from_same_file(options, database, rival, blueprint)
        else:
            is_renamed = workspace.origin and origins.get(rival.name) == workspace.origin
            is_slip = bool(is_renamed) or not rival.is_local
        if is_slip:
            commands = [Command("if that one is meant", ("--name", rival.name))]
            remedy = "for a second stack there, choose another name"
            if not is_given:
                commands.append(Command("to have a second one there", ("--name", workspace.name)))
                remedy = "see whether --name is missing, or the file or its 'name' has changed"
            message = f"'{workspace.name}' is a new stack, and {rival}"
            raise RefusedError(message, remedy, commands=commands)


def _refuse_renamed_entry(workspace: Workspace, entry: Entry, blueprint: Blueprint) -> None:
    """Refuse a new stack whose entry of `stacks` seems to have had another key."""
    for options, database in _states(workspace):
        for rival in _rivals(database, workspace.name, blueprint, list(blueprint.nodes)):
            is_unlisted = entry.key_of(rival.name) is None
            if is_unlisted and _is_from_same_file(options, database, rival, blueprint):
                raise RefusedError(
                    f"'{workspace.name}' is a new stack, and {rival}, and no entry names that one",
                    f"if it is the same, write 'name: {rival.name}' in the entry '{entry.key}';"
                    " if both are meant, add another entry with that 'name'",
                    entry.place,
                )


def _refuse_other_stacks_nodes(
    project: Project, entry: Entry, blueprint: Blueprint, snapshot: Snapshot
) -> None:
    """Refuse a `--nodes` that brings one entry's stack to the nodes of another entry's."""
    workspace = project.workspace
    worked = {node for _, node in snapshot.units}
    arriving = [name for name in blueprint.nodes if name not in worked]
    database, given = workspace.database(), workspace.options.given_nodes
    assert given
    for rival in _rivals(database, workspace.name, blueprint, arriving):
        if entry.key_of(rival.name) == entry.key:
            continue  # The stacks of one glob are meant to be alike.
        if rival.is_local:
            kept = kept_files(database, rival.name) or Kept()
            are_its_nodes = project.kept.files.is_among(given, kept.files.get(NODES, ()))
        else:
            are_its_nodes = rival.has_same_route
        if are_its_nodes:
            message = f"--nodes would bring '{workspace.name}' to the nodes of another: {rival}"
            remedy = (
                "leave --nodes out; if both stacks are meant to be there, name that file under"
                f" 'nodes' in the entry '{entry.key}'"
            )
            meant = Command("if that one is meant", ("--name", rival.name))
            commands = (meant,) if entry.key_of(rival.name) else ()
            raise RefusedError(message, remedy, commands=commands)


def _rivals(database: Database, stack: str, blueprint: Blueprint, nodes: list[str]) -> list[_Rival]:
    """Return the other stacks that have run one of the blueprint's tasks on these nodes."""
    shared: dict[str, dict[str, str]] = {}
    for other, task, node in units_of_other_stacks(database, stack, nodes):
        if task in blueprint.tasks:
            shared.setdefault(other, {}).setdefault(node, task)
    rivals = []
    for other, tasks in shared.items():
        known = Views(database, other, live=False).entries("nodes")
        found = []
        for name, task in tasks.items():
            ours = blueprint.nodes[name]
            has_same_route = name in known and known[name].node.route == ours.route
            found.append(_Rival(other, task, name, ours.transport == "local", has_same_route))
        # The node that is most surely the same machine speaks for all.
        rivals.append(min(found, key=lambda rival: (rival.is_local, not rival.has_same_route)))
    return rivals


def _is_from_same_file(
    options: Options, database: Database, rival: _Rival, blueprint: Blueprint
) -> bool:
    """Return whether a rival has come from this file. Where paths cannot tell, its tasks do."""
    if (is_known := is_from_file(options, database, rival.name)) is not None:
        return is_known
    tasks = Views(database, rival.name, live=False).entries("tasks").keys()
    return 2 * len(tasks & blueprint.tasks.keys()) > len(tasks)


def _states(workspace: Workspace) -> Iterator[tuple[Options, Database]]:
    """Yield the stack's state, and the usual one, which it had before an entry gave it `state`."""
    yield workspace.options, workspace.database()
    usual = replace(workspace.options, state=None, state_url=None)
    if workspace.options.state_url or usual.state_path != workspace.options.state_path:
        with contextlib.closing(FileStore(usual.state_path).open(create=False)) as database:
            yield usual, database
