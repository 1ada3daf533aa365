"""Unpacks an image that comes as a tar file, or as a container engine saves it."""

# tarfile imports these late, when Python's files are out of reach.
import bz2  # noqa: F401
import gzip  # noqa: F401
import json
import lzma  # noqa: F401
import os
import shutil
import tarfile
from collections.abc import Iterator

from formup._rehearsal import linux

_GONE = ".wh."  # A layer's entry with this prefix removes the file that is named after it.
_EMPTIED = ".wh..wh..opq"  # and this one all that the layers below have in its directory


def unpack(archive: str, root: str, *, is_layered: bool) -> None:
    """Unpack an archive into a new folder. Raises OSError.

    The work is done with that folder as the root, so that no name and no link can lead out of it.
    """

    def work(_: object) -> None:
        with open(archive, "rb") as file:
            os.chroot(root)
            os.chdir("/")
            try:
                with tarfile.open(fileobj=file) as tar:
                    for layer in _layers(tar) if is_layered else [tar]:
                        if is_layered:
                            _remove_hidden(layer)
                        layer.extraction_filter = lambda entry, _: entry
                        layer.extractall("/", _entries(layer, is_layered), numeric_owner=True)
            except (tarfile.TarError, EOFError):
                raise OSError("it is no whole tar file, plain or in gzip, bzip2 or xz") from None

    os.mkdir(root)
    linux.Child(work).finish()


def _layers(saved: tarfile.TarFile) -> Iterator[tarfile.TarFile]:
    """Yield the layers of what `docker save` writes, the lowest first."""
    manifest = saved.extractfile("manifest.json")
    assert manifest
    for name in json.load(manifest)[0]["Layers"]:
        with tarfile.open(fileobj=saved.extractfile(name)) as layer:
            yield layer


def _remove_hidden(layer: tarfile.TarFile) -> None:
    for folder, name in (os.path.split(f"/{entry.name}") for entry in layer):
        if name == _EMPTIED and os.path.isdir(folder):
            for each in os.listdir(folder):
                _remove(f"{folder}/{each}")
        elif name.startswith(_GONE):
            _remove(f"{folder}/{name.removeprefix(_GONE)}")


def _entries(tar: tarfile.TarFile, is_layer: bool) -> Iterator[tarfile.TarInfo]:
    """Yield the entries to unpack, each once its place is free. A stand-in has its own devices."""
    for entry in tar:
        if ".." in entry.name.split("/"):
            raise OSError(f"its entry {entry.name} leads outside it")
        if entry.isdev() or (is_layer and os.path.basename(entry.name).startswith(_GONE)):
            continue
        if not (entry.isdir() and os.path.isdir(f"/{entry.name}")):
            _remove(f"/{entry.name}")
        yield entry


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
