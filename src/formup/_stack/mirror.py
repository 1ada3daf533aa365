"""Writes the files of a stored definition out, under a folder that stands for the root."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from formup._model.definition import Definition, StoredFile
from formup._model.errors import InputError
from formup._process import forks
from formup._stack.options import Options
from formup._state.definitions import Definitions


@contextlib.contextmanager
def mirrored_files(
    definition: Definition, definitions: Definitions, *, is_whole: bool
) -> Iterator[Path]:
    """Give a temporary folder with the files. Unless it `is_whole`, it lacks the large ones."""
    with forks.temporary_folder() as directory:
        mirror = directory.resolve()
        for name, file in definition.files.items():
            path = mirror / name.lstrip("/")
            if not _restore(path, file, definitions) and is_whole:
                _copy_if_unchanged(Path(name), path, file)
        yield mirror


def mirrored_options(options: Options, definition: Definition, mirror: Path) -> Options:
    """Return options that read the definition's files from the mirror, with today's state."""

    def mirrored(name: str | None) -> Path | None:
        return mirror / name.lstrip("/") if name else None

    return replace(
        options,
        file=mirrored(definition.file),
        nodes=mirrored(definition.nodes),
        entry=None,
        state=options.state_path,
        params={},
        reset=(),
        param_files=list(map(mirrored, definition.environments)),
        roles=mirrored(definition.roles),
        networks=mirrored(definition.networks),
    )


def _restore(path: Path, file: StoredFile, definitions: Definitions) -> bool:
    """Write one entry out of the state. Return False if it was too large to be kept there."""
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
    """Take a large file from where it was. The copy is what is compared, so no edit slips in."""
    digest = ""
    with contextlib.suppress(FileNotFoundError), shutil.copyfile(original, path).open("rb") as copy:
        digest = hashlib.file_digest(copy, "sha256").hexdigest()
    if digest != file.content:
        raise InputError(
            f"{original} was too large to keep in the state, and has changed since",
            f"put back the version with SHA-256 {file.content}",
        )
    path.chmod(0o700 if file.executable else 0o600)
