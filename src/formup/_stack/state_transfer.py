"""Takes a stack out of its state as a file, and puts such a file into a state."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec.structs import replace

from formup._model.diagnostics import Command, suggest
from formup._model.errors import FormupError, InputError
from formup._process import forks
from formup._stack.arguments import PathName
from formup._stack.workspace import Workspace
from formup._state import export
from formup._state.database import VersionError
from formup._state.sqlite import SqliteDatabase, as_state_error
from formup._state.stacks import stacks_in


def export_stack(workspace: Workspace, out: PathName | BinaryIO) -> None:
    """Write a stack out, under its lock, so that no run goes on in the old place meanwhile."""
    if workspace.name not in (known := stacks_in(workspace.database())):
        remedy = suggest(workspace.name, known, "see that --state and --name are right")
        raise InputError(f"{workspace.store.name} has no stack '{workspace.name}'", remedy)
    with (
        _binary(out, "xb", workspace.options.cwd) as target,
        workspace.lock.held("state export", lambda _: False),
        _scratch() as path,
    ):
        workspace.take_over_host_keys()
        with contextlib.closing(SqliteDatabase(path, create=True)) as database:
            export.copy(workspace.name, workspace.database(), database, "")
        with path.open("rb") as file:
            shutil.copyfileobj(file, target)


def import_stack(workspace: Workspace, given: PathName | BinaryIO, *, overwrite: bool) -> str:
    """Add an exported stack to the state. Return its name, which the nodes' paths fix."""
    with _scratch() as path:
        # An export of an earlier formup is upgraded, and that must not change the user's file.
        exported = _binary(given, "rb", workspace.options.cwd)
        with exported as stream, as_state_error(path), path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        try:
            source = SqliteDatabase(path, create=False)
        except FormupError as error:
            if isinstance(error, VersionError):
                message = str(error).replace(f"the state {path}", "this export")
                raise InputError(message, error.remedy) from None
            raise _no_export() from None
        with contextlib.closing(source):
            name = _chosen(stacks_in(source), workspace.options.name)
            named = workspace.derived(replace(workspace.options, name=name))
            with contextlib.closing(named), named.lock.held("state import", lambda _: False):
                target = named.database(create=True)
                if name in stacks_in(target) and not overwrite:
                    message = f"{named.store.name} has a stack '{name}' already"
                    anyway = Command("if that copy is out of date", ("--replace",))
                    raise InputError(message, commands=[anyway])
                export.copy(name, source, target, workspace.origin)
    return name


def _chosen(names: list[str], wanted: str | None) -> str:
    """Return the stack to import, among the `names` that the export has."""
    if not names:
        raise _no_export()
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"this file has {', '.join(names)}", "--name must be among these")


def _no_export() -> InputError:
    remedy = "export the stack again, and copy the whole file"
    return InputError("this is no export, or it is cut short", remedy)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with forks.temporary_folder() as folder:
        yield folder / "export"


@contextlib.contextmanager
def _binary(given: PathName | BinaryIO, mode: Literal["rb", "xb"], cwd: Path) -> Iterator[BinaryIO]:
    """Open a path, or take a stream as it is. A new file is private, and stays only if whole."""
    if not isinstance(given, str | os.PathLike):
        yield given
        return
    try:
        with contextlib.ExitStack() as undo:
            with open(
                cwd / given, mode, opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                if mode == "xb":
                    undo.callback(os.unlink, cwd / given)
                yield file
            undo.pop_all()
    except OSError as error:
        verb = "read" if mode == "rb" else "write"
        raise InputError(f"cannot {verb} {given}: {error.strerror}", "name another file") from None
