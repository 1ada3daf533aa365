"""Finds roles, collections and files where Ansible would look for them."""

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.outline import ANY, HERE, Scope
from formup._inventory.ansible.model import TAGS
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.scan import MAX_FILES
from formup._source.tree import Pairs, Scalar, Tree

QUALIFIED = re.compile(r"(\w+\.\w+)\.([\w.]+)")  # a collection, and a name in it
_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")


class Locations:
    """The places that one task's playbook draws from. `bases` are those of the task's own paths."""

    def __init__(self, config: AnsibleConfig, bases: Sequence[Path]) -> None:
        self.config = config
        self.bases = [absolute(base) for base in bases]
        # What Ansible has to be told of, since it would not find it by itself.
        self.role_homes: dict[Path, None] = {}
        self.collection_homes: dict[Path, None] = {}
        self.own_collection: tuple[str, Path] | None = None
        self.files_under = functools.cache(_files_under)
        self._exists = functools.cache(os.path.exists)
        self._files = functools.cache(self._find)
        self._matching = functools.cache(self._match)
        self.tree = functools.cache(self._tree)

    def _tree(self, path: Path) -> Tree | None:
        """Parse a file. Return None if it is encrypted, or is faulty and so may never be loaded."""
        try:
            source = Folder().read(path)  # Only what is shipped belongs in the definition.
            tree = parse(source, Diagnostics(), TAGS)
        except InputError:
            return None
        return None if source.text.startswith("$ANSIBLE_VAULT") else tree

    def collection(self, name: str, top: Path) -> Path | None:
        """Return the directory of a collection in the project, which may itself be that one."""
        usual = [top / "collections"]
        usual += self.config.directories("collections_path", "collections_paths")
        for home in (*usual, *(base / "collections" for base in self.bases)):
            inner = home if home.name == "ansible_collections" else home / "ansible_collections"
            if (path := inner.joinpath(*name.split("."))).is_dir():
                if home not in usual:
                    self.collection_homes[absolute(home)] = None
                return absolute(path)
        for path in (top, *top.parents[:2], *self.bases):
            galaxy = self.tree(path / "galaxy.yml") if self._exists(path / "galaxy.yml") else None
            parts = map(galaxy.get, ("namespace", "name")) if isinstance(galaxy, Pairs) else ()
            if ".".join(part.text for part in parts if isinstance(part, Scalar)) == name:
                self.own_collection = (name, path)
                return path
        return None

    def collection_of(self, role: Path) -> tuple[str, ...]:
        """Return the name of the collection that a role is in, if it is in one."""
        parts = role.parts[-5:]
        if len(parts) == 5 and (parts[0], parts[3]) == ("ansible_collections", "roles"):
            return (f"{parts[1]}.{parts[2]}",)
        own = self.own_collection
        return (own[0],) if own and role.parent == own[1] / "roles" else ()

    def playbook(self, name: str, top: Path) -> Path | None:
        """Return the playbook of a name such as `acme.shop.site`, if the project has it."""
        if not ((match := QUALIFIED.fullmatch(name)) and (home := self.collection(match[1], top))):
            return None
        stem = home.joinpath("playbooks", *re.sub(r"\.ya?ml$", "", match[2]).split("."))
        return next(filter(Path.is_file, (Path(f"{stem}.yml"), Path(f"{stem}.yaml"))), None)

    def roles(self, name: str, scope: Scope) -> list[Path]:
        """Return the role of a name. For one that is partly unknown, return all that it may be."""
        anchor, name = _anchored(name)
        if not anchor and name.startswith(("/", "~")):
            return []
        for full in () if anchor else (name, *(f"{each}.{name}" for each in scope.collections)):
            match = QUALIFIED.fullmatch(full)
            home = match and self.collection(match[1], scope.top)
            if match and home and (role := home.joinpath("roles", *match[2].split("."))).is_dir():
                return [role]
        usual = [scope.top / "roles", *self.config.directories("roles_path")]
        usual = [anchor] if anchor else [*usual, *(r.parent for r in scope.roles), scope.top]
        homes = usual if anchor else [*usual, *(base / "roles" for base in self.bases)]
        if ANY in name:
            pattern = _as_glob(name, is_glob=False) + "/tasks"
            found = [(home, path.parent) for home in homes for path in _globbed(home, pattern)]
        else:
            found = [(home, home / name) for home in homes if os.path.isdir(home / name)][:1]
        self.role_homes |= {home: None for home, _ in found if home not in usual}
        return [absolute(role) for _, role in found]

    def known_roles(self, scope: Scope) -> list[str]:
        """Return the names of the project's roles, for a suggestion."""
        homes = [scope.top / "roles", *self.config.directories("roles_path")]
        homes += (base / "roles" for base in self.bases)
        return [tasks.parent.name for home in homes for tasks in home.glob("*/tasks")]

    def files(self, name: str, scope: Scope, kind: str, *, is_glob: bool = False) -> list[Path]:
        """Return what a name stands for. `kind` is the subdirectory that Ansible tries first.

        Beside a playbook, a name whose very start is unknown could stand for the whole project.
        So it counts only in that subdirectory, and `possible` has the rest.
        """
        directories, name = _directories(name, scope, kind)
        return self._files(tuple(directories), name, kind, is_glob)

    def _find(
        self, directories: tuple[Path, ...], name: str, kind: str, is_glob: bool
    ) -> list[Path]:
        if ANY not in name and not is_glob:
            paths = (directory / name for directory in directories)
            return [absolute(path) for path in paths if self._exists(path)][:1]
        if not name.startswith(ANY):
            pattern = _as_glob(name, is_glob)
            return [absolute(path) for each in directories for path in _globbed(each, pattern)]
        own = [each for each in directories if kind and each.name == kind]
        return self._matches(own, name, is_glob)

    def possible(self, name: str, scope: Scope, kind: str, *, is_glob: bool) -> list[Path]:
        """Return every file that a name may stand for, if its unknown parts hold slashes too."""
        return self._matches(*_directories(name, scope, kind), is_glob)

    def _matches(self, directories: Sequence[Path], name: str, is_glob: bool) -> list[Path]:
        if not directories:
            return []
        start = os.path.dirname(re.split(r"[\0*?\[]" if is_glob else ANY, name)[0])
        pattern = as_regex(name[len(start) :].lstrip("/"), is_glob=is_glob)
        homes = dict.fromkeys(absolute(directory / start) for directory in directories)
        return [path for home in homes for path in self._matching(home, pattern)]

    def _match(self, directory: Path, pattern: re.Pattern[str]) -> list[Path]:
        return [directory / each for each in filter(pattern.fullmatch, self.files_under(directory))]


def absolute(path: Path) -> Path:
    """Return a path from the root and without `..`, but with its links as they are."""
    return Path(os.path.abspath(path))


def marked(directory: Path) -> str:
    """Return a directory of the project as the value of a variable such as `playbook_dir`."""
    return f"{HERE}{absolute(directory)}{HERE}"


def is_outside(name: str) -> bool:
    """Return whether a name is an absolute path, as opposed to one in the project."""
    return name.startswith(("/", "~")) and name != "/dev/null"


def from_top(name: str, scope: Scope) -> str:
    """Return the absolute form of a name that is relative to the playbook alone."""
    anchor, name = _anchored(name)
    return os.path.normpath(os.path.join(anchor or scope.top, name))


def as_regex(name: str, *, is_glob: bool = False) -> re.Pattern[str]:
    """Return a pattern for all that a name may stand for."""
    wildcards = {ANY: ".*"} | ({"*": "[^/]*", "?": "[^/]"} if is_glob else {})
    name = re.sub(r"\[[^\]]+\]", "?", name) if is_glob else name
    return re.compile("".join(wildcards.get(c) or re.escape(c) for c in re.sub("\0+", ANY, name)))


def _anchored(name: str) -> tuple[Path | None, str]:
    """Split a name into the directory of the project that it starts with, if any, and the rest."""
    if name.startswith(HERE) and name.count(HERE) == 2:
        _, directory, rest = name.split(HERE)
        return Path(directory), rest.lstrip("/")
    return None, name.replace(HERE, "")


def _directories(name: str, scope: Scope, kind: str) -> tuple[list[Path], str]:
    """Return where a name is looked for, in order, and the name as it is relative to those."""
    anchor, name = _anchored(name)
    if anchor:
        return [anchor], name
    if not name or name.startswith(("/", "~")):
        return [], name
    if kind == "tasks":
        found = [*scope.here, *(role / kind for role in scope.roles), scope.top, scope.top / kind]
        found += scope.roles
    else:
        bases = (*scope.roles, *scope.here, scope.top) if kind else (scope.top,)
        found = [each for base in bases for each in (base / kind, base)]
    return list(dict.fromkeys(found)), name


def _as_glob(name: str, is_glob: bool) -> str:
    return re.sub(r"[\0*]*\0[\0*]*", "*", name if is_glob else glob.escape(name))


def _globbed(directory: Path, pattern: str) -> Iterator[Path]:
    found = (directory / each for each in sorted(glob.glob(pattern, root_dir=directory)))
    return filter(Path.exists, found)


def _files_under(directory: Path) -> list[str]:
    """Return the relative names of a directory's files, outside hidden directories."""
    found: list[str] = []
    for parent, directories, files in os.walk(directory):
        directories[:] = sorted(
            d for d in directories if d[0] != "." and d not in _NOT_THE_PROJECTS
        )
        prefix = os.path.join(parent, "")[len(str(directory)) + 1 :]
        found += (prefix + n for n in sorted(files) if os.path.isfile(os.path.join(parent, n)))
        if len(found) > MAX_FILES:
            break
    return found
