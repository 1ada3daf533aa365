"""The search for a playbook's files as earlier releases made it, only to recognise their bundles.

Nothing that it finds is shipped. If it finds anything else than it did, units run again.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.entry import Entry
from formup._actions.ansible.syntax import is_playbook
from formup._inventory.ansible.model import TAGS
from formup._model.diagnostics import Diagnostics, Place
from formup._model.errors import InputError
from formup._model.work import FileBundle
from formup._source.bundles import BundlePacker
from formup._source.document import parse
from formup._source.folder import Folder
from formup._source.tree import Items, Pairs, Scalar, Tree

_BESIDE = ("group_vars", "host_vars", "library", "module_utils", "collections", "*_plugins")
# For each module, the subdirectory that Ansible tries, and the arguments that name a file.
_MODULES: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("include_tasks", "import_tasks", "include"), ("tasks", ("file",))),
    **dict.fromkeys(("copy", "unarchive", "assemble", "patch", "synchronize"), ("files", ("src",))),
    "script": ("files", ("cmd",)),
    "template": ("templates", ("src",)),
    "include_vars": ("vars", ("file", "dir")),
}
_LISTS = {"vars_files": "vars", "with_file": "files", "with_fileglob": "files"}
_LOOKUP = re.compile(
    r"""\b(?:lookup|query|q)\(\s*['"](?:\w+\.\w+\.)?(file|template|fileglob|csvfile|ini|password)"""
    r"""['"]\s*,\s*((?:'[^']*'|"[^"]*"|[^,)])*)"""
)
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"+~][^'"+~]*)""")
_INCLUDE = re.compile(r"""\{%[-+]?\s*(?:include|import|from|extends)\s+(?:['"]([^'"]+)['"]\s)?""")
_EXPRESSION = re.compile(r"\{\{.*?\}\}")
_HERE = re.compile(r"\{\{\s*playbook_dir\s*\}\}/")


def former_bundle(
    entry: Entry, config: AnsibleConfig, listed: Sequence[Path], bases: Sequence[Path], place: Place
) -> tuple[FileBundle, dict[str, Any]]:
    """Return the bundle of a playbook and the files `listed`, and the paths that the hook got."""
    scanner = _Scanner(config, bases, place)
    packer = scanner.packer
    scanner.add_playbook(entry.path, entry.tree, entry.text)
    for path in (*config.code(), *listed):
        packer.add(path)
    paths: dict[str, Any] = {}
    if config.path or scanner.role_homes:
        path = config.path or entry.path.parent / "ansible.cfg"
        packer.put(path, config.for_node(path.parent, scanner.role_homes))
        plugins = list(map(packer.relative, config.directories("callback_plugins")))
        paths = {"config": packer.relative(path), "plugins": plugins}
    return packer.pack(), {"playbook": packer.relative(entry.path)} | paths


class _Scanner:
    """Follows a playbook to its roles, includes and templates, and adds them to its `packer`."""

    def __init__(self, config: AnsibleConfig, bases: Sequence[Path], place: Place) -> None:
        self._folder = Folder()  # What it reads is no part of the definition.
        self._config, self._bases, self._place = config, bases, place
        self._seen: set[str] = set()
        self.role_homes: dict[Path, None] = {}
        self.packer = BundlePacker(self._folder, place, bases[0])

    def add_playbook(self, path: Path, tree: Tree, text: str | None = None) -> None:
        self._seen.add(os.path.abspath(path))
        if text is None:
            self.packer.add(path)
        else:
            self.packer.put(path, text)
        for beside in (found for pattern in _BESIDE for found in sorted(path.parent.glob(pattern))):
            self.packer.add(beside)
            if beside.name.endswith("_vars"):
                self._scan(beside, [path.parent], is_template=False)
        self._walk(tree, [path.parent])

    def _walk(self, tree: Tree, near: list[Path]) -> None:
        """Add what a tree refers to. `near` are the directories to look in, the playbook's last."""
        if isinstance(tree, Scalar):
            self._lookups(tree.text, tree.place, near)
        elif isinstance(tree, Items):
            for item in tree.items:
                self._walk(item, near)
        else:
            is_play = "hosts" in tree.pairs or "galaxy_info" in tree.pairs or len(near) > 1
            for key, (_, value) in tree.pairs.items():
                name = key.rpartition(".")[2]
                if name in ("roles", "dependencies") and is_play and isinstance(value, Items):
                    for item in value.items:
                        self._role(_argument(item, ("role", "name"), bare=True), near)
                else:
                    self._key(name, value, tree, near)
                self._walk(value, near)

    def _key(self, name: str, value: Tree, task: Pairs, near: list[Path]) -> None:
        if name in ("include_role", "import_role"):
            self._role(_argument(value, ("name",), bare=False), near)
        elif name == "import_playbook" and isinstance(value, Scalar):
            for path in self._find(value, near, ""):
                if os.path.abspath(path) not in self._seen:
                    self.add_playbook(path, parse(self._folder.read(path), Diagnostics(), TAGS))
        elif name in _MODULES:
            directory, keys = _MODULES[name]
            given = _argument(value, keys, bare=keys != ("src",))
            given = given or _argument(task.get("args"), keys, bare=False)
            for each in _looped(given, task) if given else ():
                self._take(each, near, directory)
        elif name in _LISTS or name == "with_first_found":
            for item in _scalars(value):
                for directory in [_LISTS[name]] if name in _LISTS else ["vars", "tasks", "files"]:
                    self._take(item, near, directory)

    def _lookups(self, text: str, place: Place, near: list[Path]) -> None:
        for kind, term in _LOOKUP.findall(text):
            pieces = _PIECE.findall(term)
            name = "".join(f"{{{{ {code} }}}}" if code else a + b for a, b, code in pieces)
            if kind == "password":
                given = Scalar(re.sub(r" +\w+=.*", "", name), place)
                for path in self._find(given, near[-1:], ""):
                    self.packer.add(path)
            else:
                directory = "templates" if kind == "template" else "files"
                self._take(Scalar(name, place), near, directory)

    def _take(self, given: Scalar, near: list[Path], directory: str) -> None:
        for path in self._find(given, near, directory):
            self.packer.add(path)
            if directory != "files":
                self._scan(path, near, is_template=directory == "templates")

    def _find(self, given: Scalar, near: list[Path], directory: str) -> list[Path]:
        """Return the files that a name may stand for."""
        name = _HERE.sub("", given.text)
        pattern = "*".join(map(glob.escape, _EXPRESSION.split(name))).replace("[*]", "*")
        if name.startswith(("/", "~")) or "\0" in name:
            return []
        places = [base / directory for base in near]
        if "*" not in pattern:
            found = [base / name for base in (*places, *near) if os.path.exists(base / name)]
            return found[:1]
        if pattern.startswith("*"):
            # Beside the playbook, such a name could stand for the whole project.
            found = [place for place in places if directory and place.is_dir()]
            if directory == "tasks" and pattern != "*":
                found += filter(_is_task_list, sorted(near[0].glob(re.sub(r"\*+", "*", pattern))))
            return found
        bases = (*places, *near)
        return [base / each for base in bases for each in sorted(glob.glob(pattern, root_dir=base))]

    def _scan(self, path: Path, near: list[Path], *, is_template: bool) -> None:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if os.path.abspath(file) in self._seen or not file.is_file():
                continue
            self._seen.add(os.path.abspath(file))
            around = [file.parent, *near]
            try:
                source = self._folder.read(file)
                if not is_template:
                    self._walk(parse(source, Diagnostics(), TAGS), around)
                    continue
            except InputError:
                continue  # It may be encrypted, or never be loaded. Ansible will tell.
            self._lookups(source.text, self._place, around)
            for name in _INCLUDE.findall(source.text.replace("%}", " %}")):
                self._take(Scalar(name or "{{ x }}", self._place), around, "templates")

    def _role(self, given: Scalar | None, near: list[Path]) -> None:
        if given is None:
            return
        usual = [near[-1] / "roles", *self._config.directories("roles_path"), near[-1]]
        siblings = [base.parent for base in near[:-1] if (base / "tasks").is_dir()]
        homes = [*usual, *siblings, *(base / "roles" for base in self._bases)]
        name = _HERE.sub("", given.text)
        if "{{" in name:
            roles = [r for home in homes if home != near[-1] for r in sorted(home.glob("*/tasks"))]
            found = [(role.parent.parent, role.parent) for role in roles]
        else:
            found = [(home, home / name) for home in homes if os.path.isdir(home / name)][:1]
        for home, role in found if not name.startswith("/") else ():
            if home not in (*usual, *siblings):
                self.role_homes[home] = None
            self.packer.add(role)
            for part in ("meta", "tasks", "handlers", "defaults", "vars"):
                self._scan(role / part, [role, near[-1]], is_template=False)


def _looped(given: Scalar, task: Pairs) -> Iterator[Scalar]:
    """Yield a name as it stands, and as it is for each item of a loop that is written out."""
    yield given
    loop = task.get("loop") or task.get("with_items")
    for item in loop.items if isinstance(loop, Items) else ():
        pairs = item.pairs.items() if isinstance(item, Pairs) else ()
        values = {"item": item} | {f"item.{key}": value for key, (_, value) in pairs}
        text = given.text
        for name, value in values.items():
            if isinstance(value, Scalar):
                text = value.text.join(re.split(rf"\{{\{{ *{re.escape(name)} *\}}\}}", text))
        yield Scalar(text, given.place)


def _is_task_list(path: Path) -> bool:
    try:
        tree = parse(Folder().read(path), Diagnostics(), TAGS)
    except InputError:
        return False
    return isinstance(tree, Items) and not is_playbook(tree)


def _argument(value: Tree | None, keys: tuple[str, ...], *, bare: bool) -> Scalar | None:
    """Return an argument from a map, from `key=value` words or, if `bare`, from the first word."""
    if isinstance(value, Pairs):
        value = next(filter(None, map(value.get, keys)), None)
        if isinstance(value, Scalar) and keys != ("cmd",):
            return value
    if not isinstance(value, Scalar):
        return None
    words = re.findall(r"""(?:\{\{.*?\}\}|"[^"]*"|'[^']*'|\S)+""", value.text)
    named = [word.partition("=")[2] for word in words if word.partition("=")[0] in keys]
    candidates = named + words if bare else named
    word = candidates[0].strip("'\"") if candidates else ""
    return Scalar(word, value.place) if word else None


def _scalars(tree: Tree) -> Iterator[Scalar]:
    if isinstance(tree, Scalar):
        yield tree
    else:
        children = tree.items if isinstance(tree, Items) else filter(None, [tree.get("files")])
        yield from (scalar for child in children for scalar in _scalars(child))
