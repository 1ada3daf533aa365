"""Reads the service files that roles list."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from formup._clusterfile import schema
from formup._clusterfile.includes import with_included
from formup._inventory.service_uses import ServiceUse, listed_services
from formup._model.definition import StoredFile
from formup._model.diagnostics import Diagnostic, Diagnostics, suggest
from formup._source.collecting import collecting
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.former_names import still_there
from formup._source.shapes import Fields
from formup._source.tree import Pairs, Scalar, Tree, is_null, plain

_EMPTY = StoredFile("file", hashlib.sha256().hexdigest())


class Service(Struct, frozen=True):
    """A service's file, under the name that roles use it by.

    One under `services/` that no role lists has no fields. It can still be named, and has no nodes.
    """

    fields: Fields | None
    bases: tuple[Path, ...]  # where its relative paths are looked for
    was: tuple[Scalar, ...] = ()
    given: dict[str, Tree] = {}  # the `params` beside its `use`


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

    def file_of(use: ServiceUse) -> Path | None:
        if not use.is_path:
            return paths.get(use.file.text)
        return folder.locate(use.file.text, folder.homes.get(use.file.place.source, base))

    uses = _uses(cluster, diagnostics)
    services: dict[str, Service] = {}
    for name, (first, *others) in uses.items():
        services[name] = Service(None, (directory, base))
        if (path := file_of(first)) is None:
            diagnostics.add(_missing(first.file, paths))
            continue
        for use in others:
            if folder.original(file_of(use) or base) != folder.original(path):
                message = f"another file is the service '{name}' already, at {first.name.place}"
                diagnostics.error(message, use.name.place, "give one of them a name with 'as'")
        with collecting(diagnostics):
            fields = _read(path, first, folder, diagnostics)
            was = {old.text: old for use in uses[name] for old in use.was}
            given = _given(name, uses[name], fields, diagnostics)
            services[name] = Service(fields, (path.parent, base), tuple(was.values()), given)
    for old in (old for each in uses.values() for use in each for old in use.was):
        if old.text in uses:
            diagnostics.add(still_there("service", old))
    used = {file_of(each[0]) for each in uses.values()}
    for absent in sorted(paths.keys() - services.keys()):
        # To need one that is used under other names is a mistake, and must not wait for nothing.
        if paths[absent] not in used:
            services[absent] = Service(None, (directory, base))
            if folder.original(paths[absent]) not in folder.manifest:
                folder.note(paths[absent], _EMPTY, b"")
    return services


def _read(path: Path, use: ServiceUse, folder: Folder, diagnostics: Diagnostics) -> Fields | None:
    """Return the keys of a service's file, and of all that it includes."""
    tree = parse(folder.read(path, use.file.place), diagnostics)
    if isinstance(tree, Pairs):
        tree = with_included(tree, path, folder, diagnostics, schema.SERVICE)
    fields: Fields | None = schema.SERVICE.read(tree, f"service '{path.stem}'", diagnostics)
    return fields


def _uses(cluster: Fields, diagnostics: Diagnostics) -> dict[str, list[ServiceUse]]:
    """Return the roles' mentions of each service, by its name."""
    uses: dict[str, list[ServiceUse]] = {}
    for _, role in cluster.get("roles", ()):
        for entry in (role or {}).get("services", ()):
            if isinstance(entry, Fields) and "use" not in entry and not entry.flawed:
                diagnostics.error("this names no service", entry.tree.place, "add 'use: NAME'")
        for use in listed_services(role):
            if use.is_path and not re.fullmatch(schema.NAME_PATTERN, use.name.text, re.ASCII):
                message = f"a service cannot be called '{use.name.text}'"
                diagnostics.error(message, use.name.place, "write {use: PATH, as: NAME}")
            uses.setdefault(use.name.text, []).append(use)
    return uses


def _missing(file: Scalar, known: Collection[str]) -> Diagnostic:
    remedy = suggest(file.text, known, f"write services/{file.text}.yaml")
    if file.text.endswith((".yaml", ".yml", ".json")):
        remedy = f"a path has a slash in it, as in ./{file.text}"
    return Diagnostic(f"there is no service '{file.text}'", file.place, remedy)


def _given(
    name: str, uses: list[ServiceUse], fields: Fields | None, diagnostics: Diagnostics
) -> dict[str, Tree]:
    """Return the values that the roles give to one service's parameters. They must agree."""
    declared = {key.text for key, _ in fields.get("params", ())} if fields else set()
    given: dict[str, Tree] = {}
    for key, tree in (pair for use in uses for pair in use.params):
        if key.text not in declared and fields is not None and not fields.flawed:
            remedy = suggest(key.text, declared, "declare it under 'params' in the service's file")
            diagnostics.error(f"service '{name}' has no parameter '{key.text}'", key.place, remedy)
        elif not is_null(tree) and plain(given.setdefault(key.text, tree)) != plain(tree):
            message = f"service '{name}' has another '{key.text}' at {given[key.text].place}"
            remedy = "give it once; for a second service from this file, name one with 'as'"
            diagnostics.error(message, key.place, remedy)
    return given
