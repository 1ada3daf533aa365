"""Finds the files that a playbook refers to, where Ansible would look for them."""

import configparser
import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from formup._actions.base import ActionContext
from formup._inventory.ansible.model import TAGS
from formup._model.diagnostics import Diagnostics, Place, suggest
from formup._model.errors import InputError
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
# They name things on the controller, without which Ansible would not start on a node.
_CONTROLLER_ONLY = re.compile(r"vault_.*|inventory|log_path|strategy.*|fact_caching.*|ask_.*")
_NODE_ROLES = "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles"


def is_playbook(tree: Tree) -> bool:
    """Return whether a list holds plays, as opposed to tasks."""
    keys = [item.pairs for item in getattr(tree, "items", ()) if isinstance(item, Pairs)]
    return any(key.rpartition(".")[2] in ("hosts", "import_playbook") for k in keys for key in k)


class PlaybookScanner:
    """Follows a playbook to its roles, includes and templates, and adds them to its `packer`.

    What is named through a variable cannot be told, so all that it might name is taken.
    """

    def __init__(self, context: ActionContext) -> None:
        self._folder = context.expressions.folder
        self._bases = context.expressions.bases_at(context.place)
        self._place = context.place
        self._diagnostics = context.diagnostics
        self._seen: set[str] = set()
        self._config = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";")
        self._config_directory: Path | None = None
        self.role_homes: dict[Path, None] = {}  # those that Ansible has to be told of
        self.packer = BundlePacker(self._folder, self._place, self._bases[0])

    @property
    def config(self) -> Path | None:
        """The user's ansible.cfg, once a playbook has been added."""
        return self._config_directory / "ansible.cfg" if self._config_directory else None

    def read(self, path: Path, wanted_at: Place) -> Tree:
        """Parse one of Ansible's YAML files, which may have Ansible's tags."""
        return parse(self._folder.read(path, wanted_at), self._diagnostics, TAGS)

    def add_playbook(self, path: Path, tree: Tree, text: str | None = None) -> None:
        """Add a playbook and all that it refers to. Give its `text` if it is no file of the
        project.
        """
        if not self._seen:
            self._read_config([path.parent, *self._bases])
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

    def finish(self, playbook: Path) -> dict[str, Any]:
        """Add an ansible.cfg if one is needed, and return the paths that the hook gets.

        They are relative to the bundle, so nothing may be added afterwards.
        """
        config = (self._config_directory or playbook.parent) / "ansible.cfg"
        if not (self._config_directory or self.role_homes):
            return {"playbook": self.packer.relative(playbook)}
        if not self._config.has_section("defaults"):
            self._config.add_section("defaults")
        defaults = self._config["defaults"]
        for key in [key for key in defaults if _CONTROLLER_ONLY.fullmatch(key)]:
            del defaults[key]
        homes = [os.path.relpath(home, config.parent) for home in self.role_homes]
        defaults["roles_path"] = ":".join([*homes, defaults.get("roles_path", _NODE_ROLES)])
        self._config.write(text := io.StringIO())
        self.packer.put(config, text.getvalue())
        return {
            "playbook": self.packer.relative(playbook),
            "config": self.packer.relative(config),
            "plugins": list(map(self.packer.relative, self._configured("callback_plugins"))),
        }

    def _read_config(self, directories: Sequence[Path]) -> None:
        found = [path for path in directories if (path / "ansible.cfg").is_file()]
        if not found:
            return
        self._config_directory = found[0]
        source = self._folder.read(found[0] / "ansible.cfg", self._place)
        try:
            self._config.read_string(source.text)
        except configparser.Error as error:
            place = Place(source, getattr(error, "lineno", 1))
            raise InputError("this is not a valid ansible.cfg", "correct it", place) from None
        for key in self._config["defaults"] if self._config.has_section("defaults") else ():
            is_code = re.fullmatch(r"library|module_utils|collections_paths?|.*_plugins", key)
            for path in self._configured(key) if is_code and "strategy" not in key else ():
                self.packer.add(path)

    def _configured(self, key: str) -> list[Path]:
        """Return those directories of a setting in ansible.cfg that are in the project."""
        base = self._config_directory
        words = self._config.get("defaults", key, fallback="").split(":")
        paths = (base / w for w in words if base and w and not w.startswith(("/", "~", "$")))
        return [path for path in paths if path.is_dir()]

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
            for path in self._find(value, near, "", certain=True):
                if os.path.abspath(path) not in self._seen:
                    self.add_playbook(path, self.read(path, value.place))
        elif name in _MODULES:
            directory, keys = _MODULES[name]
            given = _argument(value, keys, bare=keys != ("src",))
            given = given or _argument(task.get("args"), keys, bare=False)
            for each in _looped(given, task) if given else ():
                self._take(each, near, directory, certain=name in ("template", "import_tasks"))
        elif name in _LISTS or name == "with_first_found":
            for item in _scalars(value):
                for directory in [_LISTS[name]] if name in _LISTS else ["vars", "tasks", "files"]:
                    self._take(item, near, directory, certain=False)

    def _lookups(self, text: str, place: Place, near: list[Path]) -> None:
        for kind, term in _LOOKUP.findall(text):
            pieces = _PIECE.findall(term)
            name = "".join(f"{{{{ {code} }}}}" if code else a + b for a, b, code in pieces)
            if kind == "password":
                self._password(Scalar(re.sub(r" +\w+=.*", "", name), place), near)
            else:
                directory = "templates" if kind == "template" else "files"
                self._take(Scalar(name, place), near, directory, certain=False)

    def _password(self, given: Scalar, near: list[Path]) -> None:
        """Add the file of a `password` lookup, and report one that is missing.

        Ansible would make a password up, and keep it where it does not last.
        """
        if given.text.startswith(("/", "~")):
            return
        found = self._find(given, near[-1:], "", certain=False)
        for path in found:
            self.packer.add(path)
        self._folder.has_secrets = True
        remedy = "create it, give a path on the node, or use a generated parameter"
        if not found:
            message = (
                f"the project has no password file '{given.text}', so each run might make one up"
            )
            self._diagnostics.error(message, given.place, remedy)
        elif "{{" in given.text:
            message = f"where '{given.text}' is missing, each run might make a new password up"
            self._diagnostics.warn(message, given.place, remedy)

    def _take(self, given: Scalar, near: list[Path], directory: str, *, certain: bool) -> None:
        for path in self._find(given, near, directory, certain=certain):
            self.packer.add(path)
            if directory != "files":
                self._scan(path, near, is_template=directory == "templates")

    def _find(
        self, given: Scalar, near: list[Path], directory: str, *, certain: bool
    ) -> list[Path]:
        """Return the files that a name may stand for. Warn if a `certain` one is missing."""
        name = _HERE.sub("", given.text)
        pattern = "*".join(map(glob.escape, _EXPRESSION.split(name))).replace("[*]", "*")
        if name.startswith(("/", "~")) or "\0" in name:
            return []
        places = [base / directory for base in near]
        if "*" not in pattern:
            found = [base / name for base in (*places, *near) if os.path.exists(base / name)]
            if certain and not found and len(near) == 1:
                message = f"the project has no file '{name}'"
                self._diagnostics.warn(message, given.place, "create it, or correct the path")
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
                self._take(
                    Scalar(name or "{{ x }}", self._place), around, "templates", certain=False
                )

    def _role(self, given: Scalar | None, near: list[Path]) -> None:
        if given is None:
            return
        usual = [near[-1] / "roles", *self._configured("roles_path"), near[-1]]
        siblings = [base.parent for base in near[:-1] if (base / "tasks").is_dir()]
        homes = [*usual, *siblings, *(base / "roles" for base in self._bases)]
        name = _HERE.sub("", given.text)
        if "{{" in name:
            roles = [r for home in homes if home != near[-1] for r in sorted(home.glob("*/tasks"))]
            found = [(role.parent.parent, role.parent) for role in roles]
        else:
            found = [(home, home / name) for home in homes if os.path.isdir(home / name)][:1]
        if not found and name.count(".") < 2 and not name.startswith("/") and len(near) == 1:
            known = [
                path.name for home in homes for path in home.glob("*") if (path / "tasks").is_dir()
            ]
            remedy = suggest(name, known, "put it under roles/, or install it on the nodes")
            self._diagnostics.warn(f"the project has no role '{name}'", given.place, remedy)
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
