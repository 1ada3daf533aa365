"""Keeps what a command writes from replacing the files that its stack depends on."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from formup._model.diagnostics import Diagnostics
from formup._model.errors import FormupError, InputError
from formup._source.shapes import Fields
from formup._source.text import shown_path
from formup._stack import planner
from formup._stack.option_files import NODES, SSH_CONFIG
from formup._stack.project import Project


def refuse_to_replace(project: Project, path: Path) -> None:
    """Raise InputError if a path leads to one of the stack's inputs, its state or its key."""
    options = project.workspace.options
    real = options.stand_ins.real if options.stand_ins else options
    state = [f"{real.state_path}{suffix}" for suffix in ("", "-wal", "-shm")]
    # These do harm also if they are not there yet.
    if os.path.realpath(path) in (*state, os.path.realpath(real.key_path)):
        message = f"--out would replace {shown_path(path)}, a part of the state"
        raise InputError(message, "choose another name")
    if not os.path.isfile(path):
        return
    if any(os.path.exists(own) and path.samefile(own) for own in _inputs(project) if own):
        raise InputError(
            f"--out would replace {shown_path(path)}, an input of the stack", "choose another name"
        )


def _inputs(project: Project) -> Iterator[Path | str | None]:
    """Yield the files that the stack is read from, as far as they can be told."""
    options = project.workspace.options
    yield from (options.file, options.nodes, options.ssh_config, options.roles, options.networks)
    yield from options.param_files
    # A report needs no valid file, and a schema no state.
    with contextlib.suppress(FormupError):
        planner.task_names(project)  # Compiling notes each file that is referred to.
        yield from map(project.kept.files.kept_file, (NODES, SSH_CONFIG))
    yield from project.folder.manifest
    # A parameter's file may hold a secret, and so is never in the manifest.
    for _, declared in project.workspace.main_file.top_key("params", Diagnostics()) or ():
        if isinstance(declared, Fields) and (name := declared.text("file")):
            yield options.file.parent / os.path.expanduser(name)
