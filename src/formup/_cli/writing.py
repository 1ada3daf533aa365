"""Writes the files that commands make, and never over one that somebody else has made."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from formup import InputError
from formup._cli.terminal import err, out_document, out_json

# How each kind of file that --out writes begins.
_OURS = (
    r'\{\s*"formup_plan":',
    r'\{\s*"\$schema":[^,]*,\s*"title":\s*"formup ',
    r"digraph formup \{",
    r"flowchart TD\n( +t0\W|$)",
    r'<svg [^>]*>\s*<style>.*class="paper"',
    r"<!doctype html>.*<title>formup</title>",
    r"<\?xml [^>]*>\s*<testsuites\b",
    r"### formup: `",
)
_BEGINNING = 4096


def deliver(text: str, path: Path | None, as_json: bool) -> None:
    """To standard output, unless there is a path."""
    if path is None:
        out_document(text)
        return
    refuse_to_replace(path)
    with _worded(path, "choose another --out"):
        path.write_text(text, "utf-8")
    tell_written(path, as_json)


def tell_written(path: Path, as_json: bool) -> None:
    out_json({"files": [str(path)]}) if as_json else err(f"Wrote {path}.")


def refuse_to_replace(path: Path) -> None:
    """Unless it is empty, or is what an earlier --out has written."""
    with _worded(path, "choose another --out"):
        if not path.is_file():
            return
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_BEGINNING)
    if text and not re.match("|".join(_OURS), text, re.DOTALL):
        remedy = "choose another --out, or remove that file first"
        raise InputError(f"--out would replace {path}, which no --out has written", remedy)


def create(files: Mapping[Path, str]) -> None:
    """All of them or none, and none over a file that is there."""
    with contextlib.ExitStack() as undo:
        for path, text in files.items():
            with _worded(path, "name another folder"):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink, missing_ok=True)
                    file.write(text)
        undo.pop_all()


@contextlib.contextmanager
def _worded(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", remedy) from None
