"""Takes a stack out of its state as a file, and puts such a file into a state."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from formup._model.diagnostics import suggest
from formup._model.errors import FormupError, InputError
from formup._stack.workspace import Workspace
from formup._state import export
from formup._state.database import VersionError
from formup._state.sqlite import SqliteDatabase, as_state_error


def export_stack(stack: Workspace, out: BinaryIO) -> None:
    """Under the lock, so that no run goes on in the old place while it moves."""
    if stack.name not in (known := export.stacks_in(stack.database())):
        remedy = suggest(stack.name, known, "see that --state and --name are right")
        raise InputError(f"{stack.store.name} has no stack '{stack.name}'", remedy)
    with stack.lock.held("state export", lambda _: False), _scratch() as path:
        with contextlib.closing(SqliteDatabase(path, create=True)) as database:
            export.copy(stack.name, stack.database(), database, "")
        with path.open("rb") as file:
            shutil.copyfileobj(file, out)


def import_export(stack: Workspace, given: BinaryIO, *, overwrite: bool) -> str:
    """Return the stack's name, which is in the nodes' paths and so cannot change."""
    with _scratch() as path:
        # An export of an earlier formup is upgraded, and that must not change the user's file.
        with as_state_error(path), path.open("wb") as file:
            shutil.copyfileobj(given, file)
        try:
            source = SqliteDatabase(path, create=False)
        except FormupError as error:
            if isinstance(error, VersionError):
                message = str(error).replace(f"the state {path}", "this export")
                raise InputError(message, error.remedy) from None
            raise _no_export() from None
        with contextlib.closing(source):
            name = _chosen(export.stacks_in(source), stack.options.name)
            named = stack.with_options(replace(stack.options, name=name))
            with contextlib.closing(named), named.lock.held("state import", lambda _: False):
                target = named.database(create=True)
                if name in export.stacks_in(target) and not overwrite:
                    message = f"{named.store.name} has a stack '{name}' already"
                    raise InputError(message, "if that copy is out of date, add --replace")
                export.copy(name, source, target, stack.origin)
    return name


def _chosen(names: list[str], wanted: str | None) -> str:
    if not names:
        raise _no_export()
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"this file has {', '.join(names)}", "--name must be among these")


def _no_export() -> InputError:
    return InputError("this is no export, or it is cut short", "see 'formup state export'")


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="formup") as folder:
        yield Path(folder, "export")
