"""What `formup init` writes: a small cluster, or a copy of an example that needs nothing else."""

import os
import re
from pathlib import Path

from msgspec import Struct

from formup._model.names import name_after

_EXAMPLES = Path(__file__).with_name("examples")
_SHARED = _EXAMPLES / "services"
_OF_SHARED = re.compile(r"\.\./(services/[\w.-]*\w)")
_LINK_TO_DOCS = re.compile(r"\[([^]]+)\]\(\.\./\.\./(docs/[^)]+)\)")
# What using an example in a checkout leaves there. Much of it holds secrets.
_LEFT_BEHIND = re.compile(r"\..*|__pycache__|backups|kubeconfig|clouds\.yaml")


class NewFile(Struct, frozen=True):
    """The content of a file that is to be made."""

    text: str
    is_executable: bool = False


def example_names() -> list[str]:
    """Return the names of the examples that come with this installation."""
    return sorted(path.parent.name for path in _EXAMPLES.glob("*/formup.yaml"))


def small_cluster(directory: Path) -> dict[str, NewFile]:
    """Return the files of a cluster on local nodes, which is named after its directory."""
    text = Path(__file__).with_name("starter.yaml").read_text("utf-8")
    name = name_after((directory / "formup.yaml").resolve())
    return {"formup.yaml": NewFile(text.replace("name: NAME", f'name: "{name}"'))}


def example(name: str) -> dict[str, NewFile]:
    """Return an example's files by their paths, with the shared services that it uses among them.

    So the copy is the user's own, and no upgrade of formup changes their cluster.
    """
    files: dict[str, NewFile] = {}
    used: list[Path] = []

    def adopted(match: re.Match[str]) -> str:
        if not (_EXAMPLES / match[1]).is_file():
            return match[0]
        used.append(_EXAMPLES / match[1])
        return match[1]

    for path in sorted((_EXAMPLES / name).rglob("*")):
        relative = path.relative_to(_EXAMPLES / name)
        if path.is_file() and not any(map(_LEFT_BEHIND.fullmatch, relative.parts)):
            file = _read(path)
            text = _LINK_TO_DOCS.sub(r"\1 (formup's \2)", _OF_SHARED.sub(adopted, file.text))
            files[str(relative)] = NewFile(text, file.is_executable)
    for path in used:
        files[f"services/{path.name}"] = service = _read(path)
        for part in re.findall(r"(?:template|source|script): ([\w.-]+)", service.text):
            files[f"services/{part}"] = _read(_SHARED / part)
    return files


def _read(path: Path) -> NewFile:
    return NewFile(path.read_text("utf-8", "surrogateescape"), os.access(path, os.X_OK))
