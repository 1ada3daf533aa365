"""What a command says about a stack, beside its file: where its inputs, state and key are."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from formup._model.diagnostics import Place, Source
from formup._model.errors import FormupError, InputError
from formup._model.options import LinkOptions, defaults
from formup._model.text import without_password
from formup._source.text import shown_path
from formup._state.access import setting
from formup._state.database import Database, Store
from formup._state.sqlite import FileStore
from formup._state.vault import Vault
from formup._transport.settings import Ask, StandInEntry

REHEARSALS = "formup-rehearsals-"  # how the folder of their states begins
OF_A_REHEARSAL = "rehearsal"  # the setting that marks such a state, and so any copy of it

# formup's own secrets, which neither ssh nor a local node is to inherit.
_PRIVATE = ("FORMUP_KEY", "FORMUP_SUDO_PASSWORD", "FORMUP_TOKEN", "TEMPORAL_API_KEY")
_SITE_KEY_PREFIX = "FORMUP_SITE_KEY"
_LIKE_A_CONNECTION = r"(?i)\s*(postgres(ql)?:|(host|hostaddr|port|dbname|user|password|service) *=)"


class StandInOptions(Struct, frozen=True):
    """What a rehearsal supplies in place of the real nodes."""

    real: "Options"  # those of the stack that is rehearsed
    make_address: Callable[[str, Collection[str]], str]  # for a name, avoiding those that are taken
    entry: StandInEntry
    addresses: Callable[[], Mapping[str, str]]  # of those that are up


class Entry(Struct, frozen=True):
    """What the `stacks` of a cluster file say about the stack that a command has picked."""

    key: str | None  # None for a stack of the state that no entry names
    place: Place
    key_of: Callable[[str], str | None]  # of the entry that names a stack
    nodes: Path | None = None
    ssh_config: Path | None = None


class Options(Struct, frozen=True, kw_only=True):
    """The options that all commands have in common, and the environment that they run in."""

    cwd: Path = Path()  # where relative paths start, whatever the program's folder is by now
    file: Path = Path("formup.yaml")
    name: str | None = None
    is_name_stated: bool = False  # by a cluster that is built in code, as a file's `name` is
    entry: Entry | None = None
    nodes: Path | None = None
    params: Mapping[str, Any] = {}  # text is read as after -P
    param_files: Sequence[Path] = ()
    roles: Path | None = None
    networks: Path | None = None
    reset: Sequence[str] = ()  # kept values and files to forget
    state: Path | None = None
    state_url: str | None = None  # then `state_path` only tells where this machine's files go
    ssh_config: Path | None = None
    links: LinkOptions = field(default_factory=lambda: defaults(LinkOptions))
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    ask: Ask | None = None
    documents: Mapping[Path, Source] = {}  # built in code, each in place of a file
    is_submitted: bool = False  # a stranger's template, which may read nothing but `documents`
    stack_id: str = ""  # that Heat's API has given a submitted stack
    # Its resources that are marked unhealthy, by path. No two marks have the same number.
    unhealthy: Mapping[str, int] = {}
    stand_ins: StandInOptions | None = None  # in a rehearsal

    @property
    def state_path(self) -> Path:
        """The SQLite file. For a shared state, the path that this machine's own files go beside."""
        path = self.state or self.file.parent / ".formup"
        return (path / "state.db" if path.is_dir() or not self.state else path).resolve()

    @property
    def given_nodes(self) -> Path | None:
        """The command's own `--nodes`, unless that is just the file of its entry."""
        return None if self.entry and _is_same(self.nodes, self.entry.nodes) else self.nodes

    @property
    def is_entry_ssh_config_missing(self) -> bool:
        """Whether the SSH config is the one that the entry of `stacks` names, and is not there."""
        path = self.entry.ssh_config if self.entry else None
        return path is not None and _is_same(self.ssh_config, path) and not path.exists()

    def store(self) -> Store:
        """Return the place of the state, without opening it."""
        if not self.state_url:
            return FileStore(self.state_path)
        try:
            from formup._state.postgres import PostgresStore
        except ImportError:
            raise InputError("this state needs psycopg", "pip install 'formup[postgres]'") from None
        return PostgresStore(self.state_url, without_password(self.state_url))

    @property
    def key_path(self) -> Path:
        """The file that holds the key, unless FORMUP_KEY does."""
        given = self.env.get("FORMUP_KEY_FILE")
        return self.cwd / given if given else self.state_path.with_suffix(".key")

    def refuse_rehearsal_state(self, database: Callable[[], Database]) -> None:
        """Raise InputError if the state is a rehearsal's, or a copy of one.

        Such a state has the real nodes' addresses, and none of what was really done on them.
        """
        if self.state_url:
            return
        path = self.state_path
        is_marked = False
        # Whoever needs a state that cannot be read will say so.
        with contextlib.suppress(FormupError, OSError):
            is_marked = path.exists() and bool(setting(database(), OF_A_REHEARSAL))
        if is_marked or path.parent.parent.name.startswith(REHEARSALS):
            raise InputError(
                f"{path} is the state of a rehearsal, and not of the real nodes",
                "leave it out of --state and FORMUP_STATE; --rehearse finds it by itself",
            )

    def require_ssh_config(self) -> None:
        """Raise InputError if an SSH config is given and is not there."""
        if self.ssh_config and not self.ssh_config.exists():
            message = f"--ssh-config: there is no file {shown_path(self.ssh_config)}"
            raise InputError(message, "correct the path")

    def vault(self, key_id: str | None, *, is_for_plan: bool = False) -> Vault:
        """Return the vault of a stack that has used the key `key_id`, or none so far."""
        may_make = not self.state_url or bool(self.env.get("FORMUP_KEY_FILE"))
        key = self.env.get("FORMUP_KEY")
        return Vault(self.key_path, key, key_id, may_make=may_make, is_for_plan=is_for_plan)

    def server_vault(self, database: Database) -> Vault:
        """Return the vault that seals the server's credentials and signals."""
        return self.vault(setting(database, "key") or None)

    @property
    def inherited_env(self) -> dict[str, str]:
        """The environment for ssh and for local nodes, without formup's own secrets."""
        hidden = ("FORMUP_STATE", "PGPASSWORD") if self.state_url else ()
        return {
            name: value
            for name, value in self.env.items()
            if name not in (*_PRIVATE, *hidden) and not name.startswith(_SITE_KEY_PREFIX)
        }


def _is_same(one: Path | None, other: Path | None) -> bool:
    return bool(one and other and one.resolve() == other.resolve())


def current_folder() -> Path:
    """Return the folder for `Options.cwd`. One that has been removed has no path to remember."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path()


def anchored(options: Options) -> Options:
    """Return the options with each relative path started at their `cwd`."""
    names = ("file", "nodes", "roles", "networks", "state", "ssh_config")
    paths = {name: options.cwd / path for name in names if (path := getattr(options, name))}
    return replace(options, param_files=[options.cwd / p for p in options.param_files], **paths)


def with_variables(options: Options) -> Options:
    """Fill the options in from FORMUP_STATE and FORMUP_SSH_CONFIG.

    The variables come last: an argument wins over them, and so does an entry of `stacks`.
    """
    if not options.ssh_config and (path := options.env.get("FORMUP_SSH_CONFIG")):
        options = replace(options, ssh_config=options.cwd / path)
    if options.state or options.state_url:
        return options
    return anchored(replace(options, **state_fields(options.env.get("FORMUP_STATE", ""))))


def state_fields(given: str) -> dict[str, Any]:
    """Return the fields of `Options` that a `--state` stands for. Raises InputError."""
    if given.startswith(("postgresql://", "postgres://")):
        # libpq would take a part of such a password for the host or the port, and quote it.
        if re.match(r"\w+://([^?]*[/@][^?]*@|[^/@]*\?[^/=]*@)", given):
            message = "--state: this URL has a '/', '@' or '?' in its user or password"
            raise InputError(message, "write them as %2F, %40 and %3F, or use PGPASSWORD")
        return {"state_url": given}
    # As the name of a file, it would be a new state, and all would run again.
    if re.match(_LIKE_A_CONNECTION, given):
        message = "--state: this is neither a path nor a URL"
        raise InputError(message, "write postgresql://USER@HOST/DATABASE")
    if "://" in given:
        message = f"--state: {given.partition(':')[0]} is no kind of state"
        raise InputError(message, "give a path, or a URL that starts with postgresql://")
    if given.endswith("/"):
        return {"state": Path(given, "state.db")}
    return {"state": Path(given) if given else None}
