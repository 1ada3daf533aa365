"""The files that options name: as they are given, or as the stack has kept them."""

import functools
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from formup._model.definition import Definition
from formup._model.diagnostics import Command
from formup._model.errors import InputError
from formup._model.kept import PIPED
from formup._source.text import shown_path
from formup._stack.options import Options

NODES, SSH_CONFIG, ROLES, NETWORKS = "--nodes", "--ssh-config", "--roles", "--networks"
ENVIRONMENTS = "--params-file"
_FIELDS = {NODES: "nodes", SSH_CONFIG: "ssh_config", ROLES: "roles", NETWORKS: "networks"}
_PIPE = ""


class OptionFiles:
    """Finds the file for an option such as `--nodes`: the given one, or else the kept one.

    A kept file is stored as its path from the cluster file's folder, and is read anew each time.
    Asking for one that is gone raises InputError.
    """

    def __init__(self, options: Options, kept: Callable[[], Mapping[str, list[str]]]) -> None:
        self._options = options
        self._base = options.file.parent
        self._read_kept = kept
        self.in_force: dict[str, list[str]] = {}  # by option: those used only because they are kept

    @functools.cached_property
    def _earlier(self) -> Mapping[str, list[str]]:
        return self._read_kept()

    @functools.cached_property
    def _kept(self) -> dict[str, list[str]]:
        return {
            option: [path for path in paths if not self._is_reset(option, path)]
            for option, paths in self._earlier.items()
        }

    def file(self, option: str, *, may_be_gone: bool = False) -> Path | None:
        """Return the file for an option. If it `may_be_gone`, a missing kept one counts as none."""
        if given := self._given(option):
            return given[0]
        if may_be_gone and not all(map(self._exists, self._kept.get(option, ()))):
            return None
        return next(iter(self._use_kept(option)), None)

    def kept_file(self, option: str) -> Path | None:
        """Return the kept file, whatever is given, if it is still there."""
        paths = filter(self._exists, self._kept.get(option, ()))
        return next(map(self._path, paths), None)

    def environments(self) -> list[Path]:
        """Return Heat's environments. They are one list, so a given one must have all the kept."""
        if not (given := self._given(ENVIRONMENTS)):
            return self._use_kept(ENVIRONMENTS)
        paths = [self._stored(path) for path in given]
        for path in self._kept.get(ENVIRONMENTS, ()):
            if path not in paths:
                message = f"these environments lack {self._shown(path)}, which the stack has had"
                raise self._refusal(message, "give it too, in its place", ENVIRONMENTS, path)
            if path == _PIPE:
                paths.remove(path)
        return given

    def as_source(self, path: Path) -> str:
        """Return the name under which a kept value remembers that it has come from this file."""
        return f"{PIPED} {self._stored(path)}".strip()

    def shown_source(self, source: str) -> str:
        """Return the source of a kept value as the user would call it."""
        option, _, stored = source.partition(" ")
        return self._shown(stored) if option == PIPED else source

    def to_keep(self, options: Collection[str]) -> dict[str, list[str]]:
        """Return the stored paths that these options are to have from now on."""
        now = {option: list(map(self._stored, self._given(option))) for option in options}
        files = {option: now[option] or self._kept.get(option, []) for option in options}
        return {option: paths for option, paths in files.items() if paths}

    def is_kept(self, option: str, path: Path) -> bool:
        """Return whether the stack has kept this very file for the option."""
        return self.is_among(path, self._earlier.get(option, ()))

    def is_among(self, path: Path, stored: Collection[str]) -> bool:
        """Return whether a file is one of these stored paths."""
        return self._stored(path) in stored

    def is_known(self, word: str) -> bool:
        """Return whether `--reset` may mean a file by this word."""
        paths = (path for paths in self._earlier.values() for path in paths)
        is_option = f"--{word}" in (*_FIELDS, ENVIRONMENTS)
        is_file = os.path.exists(self._options.cwd / word)
        return is_option or is_file or any(self._names(word, path) for path in paths)

    def portable(self, word: str) -> str:
        """Return a word for `--reset` that means the same as this one from any folder."""
        paths = (path for paths in self._earlier.values() for path in paths)
        return next((path for path in paths if self._names(word, path)), word)

    def _given(self, option: str) -> list[Path]:
        if option == ENVIRONMENTS:
            return list(self._options.param_files)
        return list(filter(None, [getattr(self._options, _FIELDS[option])]))

    def _use_kept(self, option: str) -> list[Path]:
        paths = self._kept.get(option, [])
        for path in paths:
            if not self._exists(path):
                what = "a pipe or a program's data" if path == _PIPE else self._shown(path)
                gone = "cannot be read again" if path == _PIPE else "is not there"
                message = f"the stack was applied with {option} from {what}, which {gone}"
                raise self._refusal(message, f"give {option} again", option, path)
            self.in_force[option] = list(map(self._shown, paths))
        return [self._path(path) for path in paths]

    def _stored(self, path: Path) -> str:
        is_lasting = path.is_file() or path.is_dir()
        is_descriptor = os.path.abspath(path).startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        # Only Jinja's source has to be there for a file of a TripleO tree.
        is_rendered = not path.exists() and path not in self._options.documents
        if is_descriptor or not (is_lasting or is_rendered):
            return _PIPE
        return os.path.relpath(path, self._base)

    def _path(self, stored: str) -> Path:
        return Path(os.path.normpath(self._base / stored))

    def _exists(self, stored: str) -> bool:
        path = self._path(stored)
        return stored != _PIPE and (path.exists() or path.with_suffix(".j2.yaml").exists())

    def _shown(self, stored: str) -> str:
        return "a pipe" if stored == _PIPE else shown_path(self._path(stored))

    def _is_reset(self, option: str, stored: str) -> bool:
        # The name of the option stands for all of its files, but of environments only for pipes.
        is_whole = option != ENVIRONMENTS or stored == _PIPE
        words = self._options.reset
        return any((is_whole and f"--{w}" == option) or self._names(w, stored) for w in words)

    def _names(self, word: str, stored: str) -> bool:
        is_same = os.path.abspath(self._options.cwd / word) == os.path.abspath(self._base / stored)
        return stored != _PIPE and (word == stored or is_same)

    def _refusal(self, message: str, remedy: str, option: str, stored: str) -> InputError:
        word = option.removeprefix("--") if stored == _PIPE else self._shown(stored)
        reset = Command("to go on without it", ("--reset", word))
        return InputError(message, remedy, commands=[reset])


def files_of(definition: Definition) -> dict[str, list[str]]:
    """Return the files that a stack keeps if it was applied from this definition."""
    named = {
        NODES: [definition.nodes],
        ROLES: [definition.roles],
        NETWORKS: [definition.networks],
        ENVIRONMENTS: list[str | None](definition.environments),
    }
    base = os.path.dirname(definition.file)
    return {
        option: [os.path.relpath(path, base) for path in paths if path]
        for option, paths in named.items()
        if any(paths)
    }
