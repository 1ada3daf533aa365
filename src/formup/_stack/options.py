"""What the user says about a stack, beside its file."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from formup._model.diagnostics import Place, Source
from formup._model.errors import FormupError, InputError
from formup._model.text import without_password
from formup._state.access import setting
from formup._state.database import Database, Store
from formup._state.sqlite import FileStore
from formup._state.vault import Vault
from formup._transport.settings import Ask

REHEARSALS = "formup-rehearsals-"  # how the folder of their states begins
OF_A_REHEARSAL = "rehearsal"  # the setting that marks such a state, and so any copy of it

# formup's own secrets, which neither ssh nor a local node is to inherit.
_PRIVATE = ("FORMUP_KEY", "FORMUP_SUDO_PASSWORD", "FORMUP_TOKEN", "TEMPORAL_API_KEY")
_OF_SITES = "FORMUP_SITE_KEY"


class PlanScope(Struct, frozen=True):
    """What a plan is to cover."""

    forced: frozenset[str] = frozenset()
    limit: str | None = None
    destroy: bool = False
    remove: tuple[str, ...] = ()  # consent to end these tasks
    remove_node: tuple[str, ...] = ()
    without: tuple[str, ...] = ()  # targets
    tasks: tuple[str, ...] = ()  # names and globs
    is_adoption: bool = False

    @property
    def is_partial(self) -> bool:
        return self.limit is not None or bool(self.without or self.tasks)


class Entry(Struct, frozen=True):
    """What the `stacks` of a file say about the stack that a command has picked."""

    key: str | None  # None for a stack of the state that no entry names
    place: Place
    key_of: Callable[[str], str | None]  # of the entry that names a stack
    nodes: Path | None = None
    ssh_config: Path | None = None


class Options(Struct, frozen=True, kw_only=True):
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
    link_timeout: float = 20.0
    reconnect_timeout: float = 60.0
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    ask: Ask | None = None
    documents: Mapping[Path, Source] = {}  # built in code, each in place of a file
    is_submitted: bool = False  # a stranger's template, which may read nothing but `documents`
    is_rehearsal: bool = False  # every node is a stand-in
    project: Path | None = None  # in a rehearsal: the folder without which nobody could find it
    real: "Options | None" = None  # in a rehearsal: those of the stack that it stands in for

    @property
    def state_path(self) -> Path:
        path = self.state or self.file.parent / ".formup"
        return (path / "state.db" if path.is_dir() or not self.state else path).resolve()

    @property
    def given_nodes(self) -> Path | None:
        """The command's own `--nodes`, unless that is just the file of its entry."""
        return None if self.entry and _is_same(self.nodes, self.entry.nodes) else self.nodes

    @property
    def lacks_its_entrys_ssh_config(self) -> bool:
        path = self.entry.ssh_config if self.entry else None
        return path is not None and _is_same(self.ssh_config, path) and not path.exists()

    def store(self) -> Store:
        if not self.state_url:
            return FileStore(self.state_path)
        try:
            from formup._state.postgres import PostgresStore
        except ImportError:
            raise InputError("this state needs psycopg", "pip install 'formup[postgres]'") from None
        return PostgresStore(self.state_url, without_password(self.state_url))

    @property
    def key_path(self) -> Path:
        given = self.env.get("FORMUP_KEY_FILE")
        return Path(given) if given else self.state_path.with_suffix(".key")

    def refuse_a_rehearsals_state(self, database: Callable[[], Database]) -> None:
        """It has the real nodes' addresses, and none of what was really done on them."""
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
        if self.ssh_config and not (self.is_rehearsal or self.ssh_config.exists()):
            message = f"--ssh-config: there is no file {self.ssh_config}"
            raise InputError(message, "correct the path")

    def vault(self, key_id: str | None, *, is_for_plan: bool = False) -> Vault:
        may_make = not self.state_url or bool(self.env.get("FORMUP_KEY_FILE"))
        key = self.env.get("FORMUP_KEY")
        return Vault(self.key_path, key, key_id, may_make=may_make, is_for_plan=is_for_plan)

    def server_vault(self, database: Database) -> Vault:
        return self.vault(setting(database, "key") or None)

    @property
    def inherited_env(self) -> dict[str, str]:
        hidden = ("FORMUP_STATE", "PGPASSWORD") if self.state_url else ()
        return {
            name: value
            for name, value in self.env.items()
            if name not in (*_PRIVATE, *hidden) and not name.startswith(_OF_SITES)
        }


def _is_same(one: Path | None, other: Path | None) -> bool:
    return bool(one and other and one.resolve() == other.resolve())


def with_environment(options: Options) -> Options:
    """The variables come last: an argument wins over them, and so does an entry of `stacks`."""
    if not options.ssh_config and (path := options.env.get("FORMUP_SSH_CONFIG")):
        options = replace(options, ssh_config=Path(path))
    if options.state or options.state_url:
        return options
    return replace(options, **state_of(options.env.get("FORMUP_STATE", "")))


def state_of(given: str) -> dict[str, Any]:
    """The fields of the options for what `--state` says."""
    if given.startswith(("postgresql://", "postgres://")):
        # libpq would take a part of such a password for the host or the port, and quote it.
        if re.match(r"\w+://([^?]*[/@][^?]*@|[^/@]*\?[^/=]*@)", given):
            message = "--state: this URL has a '/', '@' or '?' in its user or password"
            raise InputError(message, "write them as %2F, %40 and %3F, or use PGPASSWORD")
        return {"state_url": given}
    # As the name of a file, it would be a new state, and all would run again.
    if re.match(
        r"(?i)\s*(postgres(ql)?:|(host|hostaddr|port|dbname|user|password|service) *=)", given
    ):
        raise InputError(
            "--state: this is neither a path nor a URL", "write postgresql://USER@HOST/DATABASE"
        )
    if "://" in given:
        message = f"--state: {given.partition(':')[0]} is no kind of state"
        raise InputError(message, "give a path, or a URL that starts with postgresql://")
    return {"state": Path(given, "state.db" if given.endswith("/") else "") if given else None}
