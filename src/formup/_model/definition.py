"""All that a stack was applied from, so that it can be applied again. It is stored."""

from typing import Any, Literal

from msgspec import Struct

from formup._model.kept import Kept


class StoredFile(Struct, frozen=True, omit_defaults=True):
    """A file, directory or link that was among a stack's inputs."""

    kind: Literal["file", "directory", "link"] = "file"
    content: str = ""  # a file's SHA-256, or a link's target
    executable: bool = False


class Definition(Struct, frozen=True):
    """The files and parameters of one apply, from which a rollback repeats it.

    Paths are absolute, as they were on the controller.
    """

    file: str
    nodes: str | None
    params: dict[str, Any]  # but for the generated ones
    files: dict[str, StoredFile]
    # The further input files that a front end may take.
    environments: list[str] = []
    roles: str | None = None
    networks: str | None = None
    choices: dict[str, dict[str, str]] = {}  # by provider
    kept: Kept | None = None  # without it, that has to be worked out from the rest
    is_strict: bool = False  # it has passed the checks for slips, which an earlier formup lacked
