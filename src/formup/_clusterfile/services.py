"""Reads the service files that roles list."""

import hashlib
import re
from pathlib import Path

from msgspec import Struct

from formup._clusterfile import schema
from formup._inventory.nodes import listed_services
from formup._model.definition import StoredFile
from formup._model.diagnostics import Diagnostics, suggest
from formup._source.collecting import collecting
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.former_names import still_there
from formup._source.shapes import Fields
from formup._source.tree import Scalar

_EMPTY = StoredFile("file", hashlib.sha256().hexdigest())


class Service(Struct, frozen=True):
    """A file under `services/`.

    One that no role lists has no fields. It can still be named, and has no nodes.
    """

    fields: Fields | None
    bases: tuple[Path, ...]  # where its relative paths are looked for
    was: tuple[Scalar, ...] = ()


def read_services(
    cluster: Fields, base: Path, folder: Folder, diagnostics: Diagnostics
) -> dict[str, Service]:
    """Return the services in the order in which roles first list them, and then the unlisted."""
    directory = base / "services"
    paths = {
        path.stem: path
        for suffix in ("json", "yml", "yaml")
        for path in sorted(directory.glob(f"*.{suffix}"))
        if re.fullmatch(schema.NAME_PATTERN, path.stem, re.ASCII)
    }
    bases = (directory, base)
    services: dict[str, Service] = {}
    listed = [use for _, role in cluster.get("roles", ()) for use in listed_services(role)]
    for _, role in cluster.get("roles", ()):
        for entry in (role or {}).get("services", ()):
            if isinstance(entry, Fields) and "use" not in entry and not entry.flawed:
                diagnostics.error("this names no service", entry.tree.place, "add 'use: NAME'")
    for name, _ in listed:
        if name.text in services:
            continue
        services[name.text] = Service(None, bases)
        if name.text not in paths:
            remedy = suggest(name.text, paths, f"write services/{name.text}.yaml")
            diagnostics.error(f"there is no service '{name.text}'", name.place, remedy)
            continue
        with collecting(diagnostics):
            tree = parse(folder.read(paths[name.text], name.place), diagnostics)
            fields = schema.SERVICE.read(tree, f"service '{name.text}'", diagnostics)
            was = {old.text: old for each, olds in listed if each.text == name.text for old in olds}
            services[name.text] = Service(fields, bases, tuple(was.values()))
    in_use = {name.text for name, _ in listed}
    for old in (old for _, olds in listed for old in olds if old.text in in_use):
        diagnostics.add(still_there("service", old))
    for absent in sorted(paths.keys() - services.keys()):
        services[absent] = Service(None, bases)
        folder.note(paths[absent], _EMPTY, b"")
    return services
