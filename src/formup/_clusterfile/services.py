"""Reads the service files that roles list."""

import hashlib
import re
from pathlib import Path

from msgspec import Struct

from formup._clusterfile import schema
from formup._model.definition import StoredFile
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.shapes import Fields
from formup._source.tree import Scalar

_EMPTY = StoredFile("file", hashlib.sha256().hexdigest())


class Service(Struct, frozen=True):
    """One that no role lists has no fields. It can still be named, and has no nodes."""

    fields: Fields | None
    bases: tuple[Path, ...]  # where its relative paths are looked for


def read_services(
    cluster: Fields, base: Path, folder: Folder, diagnostics: Diagnostics
) -> dict[str, Service]:
    """In the order in which roles first list them."""
    directory = base / "services"
    paths = {
        path.stem: path
        for suffix in ("json", "yml", "yaml")
        for path in sorted(directory.glob(f"*.{suffix}"))
        if re.fullmatch(schema.NAME_PATTERN, path.stem, re.ASCII)
    }
    bases = (directory, base)
    services: dict[str, Service] = {}
    listed: list[Scalar] = [
        name for _, role in cluster.get("roles", ()) for name in (role or {}).get("services", ())
    ]
    for name in listed:
        if name.text in services:
            continue
        services[name.text] = Service(None, bases)
        if name.text not in paths:
            remedy = suggest(name.text, paths, f"write services/{name.text}.yaml")
            diagnostics.error(f"there is no service '{name.text}'", name.place, remedy)
            continue
        try:
            tree = parse(folder.read(paths[name.text], name.place), diagnostics)
        except InputError as error:
            diagnostics.add(*error.diagnostics)
        else:
            fields = schema.SERVICE.read(tree, f"service '{name.text}'", diagnostics)
            services[name.text] = Service(fields, bases)
    for absent in sorted(paths.keys() - services.keys()):
        services[absent] = Service(None, bases)
        folder.note(paths[absent], _EMPTY, b"")
    return services
