"""Writes the files that commands make."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from formup import InputError, Stack
from formup._cli.starters import NewFile
from formup._cli.terminal import err, out_document, out_result


def deliver(text: str, path: Path | None, stack: Stack, as_json: bool) -> None:
    """Write a document to the path of an `--out`, or without one to standard output.

    Raises InputError if the path is one of the stack's inputs, or its state.
    """
    if path is None:
        out_document(text)
        return
    stack.check_out_path(path)
    with _as_input_error(path, "choose another --out"):
        path.write_text(text, "utf-8")
    tell_written(path, as_json)


def tell_written(path: Path, as_json: bool) -> None:
    """Tell that a file has been written."""
    out_result({"files": [str(path)]}, as_json, lambda _: err(f"Wrote {path}."))


def create(files: Mapping[Path, NewFile]) -> None:
    """Write new files: all of them or none, and none over a file that is there."""
    with contextlib.ExitStack() as undo:
        for path, new in files.items():
            with _as_input_error(path, "name another folder"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o777 if new.is_executable else 0o666, exist_ok=False)
                undo.callback(path.unlink, missing_ok=True)
                path.write_text(new.text, "utf-8", "surrogateescape")
        undo.pop_all()


@contextlib.contextmanager
def _as_input_error(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", remedy) from None
