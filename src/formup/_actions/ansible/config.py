"""Reads a project's ansible.cfg, and writes the one that a node gets."""

import configparser
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from formup._model.diagnostics import Place, Source
from formup._model.errors import InputError
from formup._source.folder import Folder
from formup._source.tree import Scalar

# They name things on the controller, without which Ansible would not start on a node.
_CONTROLLER_ONLY = re.compile(r"vault_.*|inventory|log_path|strategy.*|fact_caching.*|ask_.*")
_CODE = re.compile(r"library|module_utils|collections_paths?|(?!strategy).*_plugins")
_NODE_ROLES = "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles"
_NODE_COLLECTIONS = "~/.ansible/collections:/usr/share/ansible/collections"


class AnsibleConfig:
    """The ansible.cfg of the first of some directories that has one. Without one it is empty."""

    def __init__(self, directories: Sequence[Path], folder: Folder, wanted_at: Place) -> None:
        files = (directory / "ansible.cfg" for directory in directories)
        self.path = next(filter(Path.is_file, files), None)
        self._source = folder.read(self.path, wanted_at) if self.path else Source("", "")
        try:
            parser = self._parsed()
        except configparser.Error as error:
            place = Place(self._source, getattr(error, "lineno", 1))
            raise InputError("this is not a valid ansible.cfg", "correct it", place) from None
        self._defaults = parser["defaults"]
        # Ansible adds these to those of its command line.
        self.tags = parser.get("tags", "run", fallback="")
        self.skip_tags = parser.get("tags", "skip", fallback="")

    def setting(self, key: str) -> Scalar | None:
        """Return a setting under `[defaults]`, with its line."""
        line = re.search(rf"^{key}\s*[=:]", self._source.text, re.MULTILINE | re.IGNORECASE)
        if not line or key not in self._defaults:
            return None
        number = self._source.text.count("\n", 0, line.start()) + 1
        return Scalar(self._defaults[key], Place(self._source, number))

    def paths(self, key: str) -> list[Path]:
        """Return those paths of a setting that are relative to the file, and so in the project."""
        words = self._defaults.get(key, "").split(":")
        own = (word for word in words if word and not word.startswith(("/", "~", "$")))
        return [self.path.parent / word for word in own] if self.path else []

    def directories(self, *keys: str) -> list[Path]:
        """Return those of the settings' `paths` that are directories."""
        return [path for key in keys for path in self.paths(key) if path.is_dir()]

    def code(self) -> list[Path]:
        """Return the project's directories of modules, plug-ins and collections."""
        return self.directories(*filter(_CODE.fullmatch, self._defaults))

    def for_node(
        self, directory: Path, role_homes: Iterable[Path], collection_homes: Iterable[Path] = ()
    ) -> str:
        """Return the file as a node gets it in `directory`, with these homes added."""
        parser = self._parsed()
        defaults = parser["defaults"]
        for key in list(filter(_CONTROLLER_ONLY.fullmatch, defaults)):
            del defaults[key]
        homes = [os.path.relpath(home, directory) for home in role_homes]
        defaults["roles_path"] = ":".join([*homes, defaults.get("roles_path", _NODE_ROLES)])
        if homes := [os.path.relpath(home, directory) for home in collection_homes]:
            given = defaults.get("collections_path") or defaults.pop("collections_paths", "")
            defaults["collections_path"] = ":".join([*homes, given or _NODE_COLLECTIONS])
        parser.write(text := io.StringIO())
        return text.getvalue()

    def _parsed(self) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";")
        parser.read_string(self._source.text)
        if not parser.has_section("defaults"):
            parser.add_section("defaults")
        return parser
