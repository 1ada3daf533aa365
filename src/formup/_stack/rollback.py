"""Rebuilds a stack's files as they were at a good run."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from formup._model.definition import Definition, StoredFile
from formup._model.diagnostics import Diagnostic
from formup._model.errors import InputError
from formup._stack.workspace import Workspace
from formup._state.definitions import Definitions


@contextlib.contextmanager
def restored(stack: Workspace, run: int | None) -> Iterator[tuple[Workspace, str]]:
    """Give the stack of the last good run, or of `run`, and words that say which it is."""
    definitions = Definitions(stack.database(), stack.name, stack.vault())
    runs, history = definitions.runs(), stack.views().runs()
    if not runs:
        message = f"stack '{stack.name}' has never been applied with success"
        if any((view.command, view.status) == ("destroy", "done") for view in history):
            message = (
                f"stack '{stack.name}' has not been applied with success since it was destroyed"
            )
        raise InputError(message, "there is nothing to go back to: mend the file, and apply")
    # A run that applied the same definition as the one before it has no copy of its own.
    good = {view.run for view in history if view.status == "done"}
    if run in good and stack.views().notes(run).is_partial:
        good.remove(run)
    chosen = next(
        (kept for kept in runs if run is None or kept == run or (kept < run and run in good)), None
    )
    if chosen is None:
        remedy = f"choose from runs {', '.join(map(str, runs))}"
        raise InputError(f"run {run} has left no good definition", remedy)
    told = f"going back to the definition of run {chosen}"
    is_current = history[0].status == "done" and not stack.views().notes(history[0].run).is_partial
    if run is None and len(runs) > 1 and is_current:
        told += f", the last that ended well; to undo that one, add --to {runs[1]}"
    with mirrored(stack, definitions.get(chosen)) as earlier:
        earlier.restored_run = chosen
        try:
            yield earlier, told
        except InputError as error:
            error.diagnostics = [_as_stored(each, chosen) for each in error.diagnostics]
            raise


def _as_stored(mistake: Diagnostic, run: int) -> Diagnostic:
    """Say of a mistake in a stored file that the remedy cannot be followed there."""
    if mistake.place is None or mistake.severity != "error":
        return mistake
    note = (
        f"this is the file as run {run} stored it, which cannot be edited:"
        " put that version back, mend it, and apply"
    )
    return replace(mistake, notes=(*mistake.notes, note))


@contextlib.contextmanager
def mirrored(
    stack: Workspace, definition: Definition, *, is_whole: bool = True
) -> Iterator[Workspace]:
    """The stack, read from a copy of a definition's files, or of those that the state has."""
    definitions = Definitions(stack.database(), stack.name, stack.vault())
    with tempfile.TemporaryDirectory(prefix="formup") as directory:
        mirror = Path(directory).resolve()
        for name, file in definition.files.items():
            path = mirror / name.lstrip("/")
            if not _restore(path, file, definitions) and is_whole:
                _copy_if_unchanged(Path(name), path, file)
        with contextlib.closing(stack.as_of(definition, mirror)) as earlier:
            yield earlier


def _restore(path: Path, file: StoredFile, definitions: Definitions) -> bool:
    """Return whether the state has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.kind == "directory":
        path.mkdir(exist_ok=True)
    elif file.kind == "link":
        path.symlink_to(file.content)
    elif (data := definitions.content(file.content)) is not None:
        path.write_bytes(data)
        path.chmod(0o700 if file.executable else 0o600)
    else:
        return False
    return True


def _copy_if_unchanged(original: Path, path: Path, file: StoredFile) -> None:
    digest = hashlib.sha256()
    with (
        contextlib.suppress(FileNotFoundError),
        original.open("rb") as source,
        path.open("wb") as copy,
    ):
        while block := source.read(1 << 20):
            digest.update(block)
            copy.write(block)
    if digest.hexdigest() != file.content:
        raise InputError(
            f"{original} was too large to keep in the state, and has changed since",
            f"put back the version with SHA-256 {file.content}",
        )
    path.chmod(0o700 if file.executable else 0o600)
