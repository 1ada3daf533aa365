"""Joins a project's files into one model, as `docker compose config` does."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from formup._actions.containers.compose import keys
from formup._actions.containers.compose.env_files import Dialect
from formup._actions.containers.compose.merge import (
    Path,
    Replacement,
    as_list,
    merged,
    settled,
    without_repeats,
)
from formup._actions.containers.compose.model import Model, is_on
from formup._actions.containers.compose.yaml_values import go_value
from formup._model.diagnostics import Diagnostic, Place, Source, suggest
from formup._model.errors import InputError
from formup._model.values import as_text
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null

TAGS = ("!reset", "!override")

_RESOURCES = ("services", "networks", "volumes", "configs", "secrets")
_MAX_FILES = 2000
_MAX_CHAIN = 50

Variables = Mapping[str, str]


class Files(Protocol):
    """A project's files, by their paths from its folder. Reading one may raise InputError."""

    def relative(self, path: str) -> str:
        """Return a path that may be absolute as one from the project's folder."""

    def exists(self, path: str) -> bool:
        """Return whether there is such a file."""

    def settings(self, path: str, wanted_at: Place | None) -> Source:
        """Return the text of a file of variables."""

    def document(self, path: str, wanted_at: Place | None) -> Tree:
        """Return the tree of a Compose file."""


class Loader:
    """Loads a project once, for one set of values of its variables."""

    def __init__(self, files: Files, dialect: Dialect, *, is_exact: bool = True) -> None:
        """Unless it `is_exact`, it takes numbers and repeated items as they are written."""
        self._files, self._dialect, self._is_exact = files, dialect, is_exact
        self._model = Model({})
        self._count = 0

    def variables(
        self, given: Variables, paths: Sequence[str], place: Place | None
    ) -> dict[str, str]:
        """Return the given variables, over those of some files."""
        found: dict[str, str] = {}
        for path in paths:
            self._dialect.read(self._files.settings(path, place), given, found)
        return found | dict(given)

    def load(self, paths: Sequence[str], variables: Variables, default_name: str) -> Model:
        """Return the model of these files, each laid over those before. It may have gaps."""
        model = self._model
        model.places[()] = self._files.document(paths[0], None).place
        with model.reading():
            name = _project_name(
                variables.get("COMPOSE_PROJECT_NAME") or self._name(paths, variables)
            )
            model.name, model.is_named = (
                name or _project_name(default_name) or "default",
                bool(name),
            )
            variables = {**variables, "COMPOSE_PROJECT_NAME": model.name}
            data = self._project(paths, ".", variables, (), None)
            if not isinstance(data.get("services"), dict):
                raise InputError("this is not a Compose file", "give it 'services'", model.place())
            _fill_contents(data, variables)
            profiles = {name.strip() for name in variables.get("COMPOSE_PROFILES", "").split(",")}
            self._dialect.refuse_gaps(list(profiles))
            services = {n: s for n, s in data["services"].items() if self._is_active(s, profiles)}
        self._refuse_unknown(data | {"services": services}, keys.FILE, ())
        for name, service in services.items():
            with model.reading("services", name):
                service = without_repeats(service) if self._is_exact else service
                used = {k: v for k, v in service.items() if not k.startswith("x-")}
                services[name] = used | {"environment": self._environment(name, service, variables)}
                for key in used.keys() & {"build", "develop"}:
                    services[name][key] = None  # Its variables need no values.
        model.sections = {key: data.get(key) for key in _RESOURCES} | {"services": services}
        return model

    def _name(self, paths: Sequence[str], variables: Variables) -> str:
        """Return the `name` of the last file that has one."""
        for tree in (self._files.document(path, None) for path in reversed(paths)):
            name = tree.get("name") if isinstance(tree, Pairs) else None
            if isinstance(name, Scalar) and not is_null(name):
                text = self._dialect.fill(name.text, variables, name.place)
                self._dialect.refuse_gaps(text)
                return text
        return ""

    def _is_active(self, service: Any, profiles: set[str]) -> bool:
        own = as_list(service.get("profiles")) if isinstance(service, dict) else []
        self._dialect.refuse_gaps(own)
        return not own or "*" in profiles or bool(profiles.intersection(map(as_text, own)))

    def _refuse_unknown(self, data: Any, known: keys.Keys, above: Path) -> None:
        refusals = [
            Diagnostic(
                f"Compose's '{'.'.join(path)}' is not supported",
                self._model.place(*path),
                suggest(path[-1], others, "remove it, or run Compose itself from a 'run' task"),
            )
            for path, others in keys.unknown_keys(data, known, above)
        ]
        if refusals:
            raise InputError.of(refusals)

    def _project(
        self, paths: Sequence[str], folder: str, variables: Variables, trail: Path, at: Place | None
    ) -> dict[str, Any]:
        """Return the data of a project, or of an included one. `trail` has the including files."""
        if paths[0] in trail or len(trail) > _MAX_CHAIN:
            raise InputError(f"{paths[0]} includes itself", "break the loop", at)
        project: dict[str, Any] = {}
        for path in paths:
            places: dict[Path, Place] = {}
            data = self._document(path, folder, variables, at, places)
            self._model.places.update(places)
            for entry in as_list(data.pop("include", None)):
                included = self._included(entry, folder, variables, (*trail, path), places)
                data = merged({k: v for k, v in included.items() if k in _RESOURCES}, data)
            self._model.places.update(places)
            if isinstance(services := data.get("services"), dict):
                data["services"] = {
                    name: self._extended(name, name, services, folder, variables, ())
                    for name in services
                }
            project = settled(merged(project, data))
        return project

    def _included(
        self, entry: Any, folder: str, variables: Variables, trail: Path, places: dict[Path, Place]
    ) -> dict[str, Any]:
        entry, at = entry if isinstance(entry, dict) else {"path": entry}, places["include",]
        self._refuse_unknown(entry, keys.INCLUDE, ("include",))
        paths = [self._path(folder, path, at) for path in as_list(entry["path"])]
        home = posixpath.dirname(paths[0]) or "."
        if "project_directory" in entry:
            home = self._path(folder, entry["project_directory"], at)
        settings = [self._path(folder, path, at) for path in as_list(entry.get("env_file"))]
        if not settings and self._files.exists(f"{home}/.env"):
            settings = [f"{home}/.env"]
        variables = self.variables(variables, settings, at)
        project = self._project(paths, home, variables, trail, at)
        for service in (project.get("services") or {}).values():
            if isinstance(given := service.get("environment"), list):
                service["environment"] = [
                    f"{n}={variables[n]}" if n in variables else n for n in given
                ]
        _fill_contents(project, variables)
        return project

    def _extended(
        self,
        user: str,
        name: str,
        services: dict[str, Any],
        folder: str,
        variables: Variables,
        trail: Path,
    ) -> Any:
        """Return a service over those that it extends, for the project's service `user`."""
        service = services[name]
        if isinstance(service, Replacement) and service.value:
            own = services | {name: service.value[0]}
            return Replacement(self._extended(user, name, own, folder, variables, trail))
        if not isinstance(service, dict) or "extends" not in service:
            return service
        model, key = self._model, ("services", user, "extends")
        link = settled(service["extends"])
        link = link if isinstance(link, dict) else {"service": link}
        self._refuse_unknown(link, keys.EXTENDS, key)
        self._dialect.refuse_gaps(link)
        if len(trail) > _MAX_CHAIN:
            raise model.refusal(key, "leads round in a loop", "break it")
        other, places = as_text(link.get("service")), model.places
        if link.get("file"):
            path, places = self._path(folder, link["file"], model.place(*key)), {}
            folder = posixpath.dirname(path) or "."
            services = self._document(path, folder, variables, model.place(*key), places)[
                "services"
            ]
        if other not in services:
            raise model.refusal(
                key, f"names '{other}', which is no service", suggest(other, services)
            )
        for where, place in list(places.items()):
            if where[:2] == ("services", other):
                model.places.setdefault(("services", user, *where[2:]), place)
        base = settled(self._extended(user, other, services, folder, variables, (*trail, name)))
        return merged(base, {k: v for k, v in service.items() if k != "extends"}, key[:2])

    def _path(self, folder: str, given: str, at: Place) -> str:
        self._dialect.refuse_gaps(given)
        if re.match(r"\w+://|git@", given):
            raise InputError("formup fetches no Compose file", "keep a copy in the project", at)
        return self._files.relative(
            given if given.startswith("~") else posixpath.join(folder, given)
        )

    def _document(
        self,
        path: str,
        folder: str,
        variables: Variables,
        at: Place | None,
        places: dict[Path, Place],
    ) -> dict[str, Any]:
        """Return a file's data, with paths from `folder` made the project's. Note its places."""

        def data(tree: Tree, where: Path) -> Any:
            value: Any
            if isinstance(tree, Items):
                value = [data(item, where) for item in tree.items]
            elif isinstance(tree, Pairs):
                for name in tree.overridden:
                    place = tree.pairs[name][0].place
                    raise InputError(f"'{name}' is given twice", "remove one of the two", place)
                places.update({(*where, name): key.place for name, (key, _) in tree.pairs.items()})
                value = {name: data(item, (*where, name)) for name, (_, item) in tree.pairs.items()}
            elif "$" in tree.text:
                value = self._dialect.fill(tree.text, variables, tree.place)
            else:
                is_variable = self._is_exact and where[2:3] in (("environment",), ("labels",))
                value = go_value(tree) if is_variable and len(where) == 4 else tree.value
            if tree.tag != "!reset" and folder != "." and isinstance(value, str | dict):
                value = _moved(value, where, folder)
            if tree.tag in TAGS:
                return Replacement(value) if tree.tag == "!override" else Replacement()
            return value

        self._count += 1
        if self._count > _MAX_FILES:
            message = f"this project reads more than {_MAX_FILES} Compose files"
            raise InputError(message, "include and extend fewer", at)
        tree = self._files.document(path, at)
        if not (isinstance(tree, Pairs) or is_null(tree)):
            raise InputError("this is not a Compose file", "give it 'services'", tree.place)
        return dict(data(tree, ()) or {})

    def _environment(
        self, name: str, service: dict[str, Any], variables: Variables
    ) -> dict[str, str]:
        """Return a service's variables: those of its `env_file`s, and over them its own."""
        own: dict[str, str] = {}
        unset = set()
        for item in as_list(service.get("environment")):
            key, equals, value = item.partition("=")
            if equals or key in variables:
                own[key] = value if equals else variables[key]
            elif self._is_exact:
                unset.add(key)
        from_files: dict[str, str] = {}
        at = self._model.place("services", name, "env_file")
        for file in as_list(service.get("env_file")):
            file = file if isinstance(file, dict) else {"path": file}
            self._dialect.refuse_gaps(file)
            if file.get("format") not in (None, "raw"):
                path = ("services", name, "env_file", "format")
                raise self._model.refusal(path, "is not known", "write raw, or leave it out")
            if is_on(file.get("required", True)) or self._files.exists(file["path"]):
                read = self._dialect.read_raw if file.get("format") else self._dialect.read
                read(self._files.settings(file["path"], at), own | dict(variables), from_files)
        return {key: value for key, value in from_files.items() if key not in unset} | own


def _fill_contents(project: dict[str, Any], variables: Variables) -> None:
    """Give each config and secret that comes from a variable that value as its `content`."""
    for section in ("configs", "secrets"):
        for file in (project.get(section) or {}).values():
            if file and file.get("environment") in variables:
                file["content"] = variables[file.pop("environment")]


def _project_name(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "", text.lower()).lstrip("_-")


def _moved(value: Any, where: Path, folder: str) -> Any:
    """Return a value of a file in another folder, with any path in it made the project's."""

    def moved(path: str) -> str:
        if path.startswith(("/", "~")):
            return path
        joined = posixpath.normpath(posixpath.join(folder, path))
        return joined if joined.startswith("../") else f"./{joined}"

    key = where[:1] + where[2:]
    if isinstance(value, dict):
        is_bind = key == ("services", "volumes") and value.get("type") == "bind"
        return value | {"source": moved(value["source"])} if is_bind else value
    if key == ("services", "volumes") and value.startswith(".") and ":" in value:
        source, _, rest = value.partition(":")
        return f"{moved(source)}:{rest}"
    files = {("configs", "file"), ("secrets", "file"), ("services", "env_file")}
    return moved(value) if key in files or key == ("services", "env_file", "path") else value
