"""Keeps what a command writes from replacing the files that its stack depends on."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from formup._model.blueprint import FetchedPath
from formup._model.diagnostics import Diagnostics
from formup._model.errors import FormupError, InputError
from formup._source.shapes import Fields
from formup._source.text import shown_path
from formup._stack.option_files import NODES, SSH_CONFIG
from formup._stack.project import Project


def refuse_to_replace(project: Project, path: Path) -> None:
    """Raise InputError if a path leads to one of the stack's inputs, its state or its key.

    The inputs are all known only once the project has been compiled.
    """
    # These do harm also if they are not there yet.
    if os.path.realpath(path) in _state_files(project):
        message = f"--out would replace {shown_path(path)}, a part of the state"
        raise InputError(message, "choose another name")
    if not os.path.isfile(path):
        return
    if any(os.path.exists(own) and path.samefile(own) for own in _inputs(project) if own):
        raise InputError(
            f"--out would replace {shown_path(path)}, an input of the stack", "choose another name"
        )


def fetched_path(folder: Path, destination: str) -> Path:
    """Return the file that a path of `fetch` leads to, from the cluster file's folder."""
    return Path(os.path.realpath(folder / os.path.expanduser(destination)))


def check_fetched(project: Project, fetched: Iterable[FetchedPath], found: Diagnostics) -> None:
    """Report the paths of `fetch` that two units have, or that are the stack's own."""
    folder = project.today.workspace.options.file.parent
    inputs = filter(None, (*_inputs(project.today), *project.folder.manifest))
    owns = dict.fromkeys(map(os.path.realpath, inputs), "an input of the stack")
    owns |= dict.fromkeys(_state_files(project), "a part of the state")
    taken: dict[Path, FetchedPath] = {}
    reported = set()
    for each in fetched:
        path = fetched_path(folder, each.path)
        own = next((step for step in (path, *path.parents) if str(step) in owns), None)
        first = taken.setdefault(path, each)
        if own or ".formup" in path.parts:
            what = f"{shown_path(own)}, {owns[str(own)]}" if own else "formup's own folder"
            message = f"this would {'replace' if own == path else 'write into'} {what}"
            remedy = "choose a path that the stack does not read"
        elif first is not each:
            message = f"{first.task} on {first.node} and {each.task} on {each.node} both fetch to"
            message += f" '{each.path}'"
            remedy = "put {{ node.name }} into the path, or give the task 'only: primary'"
            remedy = remedy if first.task == each.task else "give each task a path of its own"
        else:
            continue
        if str(each.place) not in reported:
            reported.add(str(each.place))
            found.error(message, each.place, remedy)


def _state_files(project: Project) -> list[str]:
    """Return the real paths of the state and its key. In a rehearsal they are the stack's own."""
    options = project.today.workspace.options
    real = options.stand_ins.real if options.stand_ins else options
    state = [f"{real.state_path}{suffix}" for suffix in ("", "-wal", "-shm")]
    return [*state, os.path.realpath(real.key_path)]


def _inputs(project: Project) -> Iterator[Path | str | None]:
    """Yield the files that the stack is read from, as far as they can be told."""
    options = project.workspace.options
    yield from (options.file, options.nodes, options.ssh_config, options.roles, options.networks)
    yield from options.param_files
    # A report needs no valid file, and a schema no state.
    with contextlib.suppress(FormupError):
        yield from map(project.kept.files.kept_file, (NODES, SSH_CONFIG))
    project.workspace.commands.are_off = True
    with contextlib.suppress(FormupError):
        yield from project.params().files  # This also reads what the file includes and uses.
    yield from project.folder.manifest
    # A parameter's file may hold a secret, and so is never in the manifest.
    for _, declared in project.workspace.main_file.top_key("params", Diagnostics()) or ():
        if isinstance(declared, Fields) and (name := declared.text("file")):
            yield options.file.parent / os.path.expanduser(name)
