"""Opens the SQLite file, brings its schema up to date, and words its failures."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from formup._model.errors import InputError, StateError
from formup._state import migrations

Statement: TypeAlias = tuple[str, Sequence[object]]

APPLICATION_ID = int.from_bytes(b"fmup")
_BUSY_SECONDS = 30
_FULL = "free some space there and apply again: the nodes keep their results until then"


def make_directory(path: Path) -> None:
    """Create the folder of a state. formup's own folder keeps itself out of git."""
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.name == ".formup":
            (path / ".gitignore").write_text("*\n")


@contextlib.contextmanager
def worded(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise _foreign(path) from None
        text = error.strerror if isinstance(error, OSError) else str(error)
        if code == sqlite3.SQLITE_CORRUPT:
            remedy = "restore it from a backup"
        elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or "space" in str(text):
            remedy = f"if the disk is full, {_FULL}"
        else:
            remedy = "check the path and its permissions, or choose another with --state"
        raise StateError(f"cannot use the state {path}: {text}", remedy) from None


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not a formup state", "choose another path with --state")


class Database:
    """Without `create`, a state that does not exist reads as empty, and is not made."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        with worded(path):
            if create and not path.exists():
                make_directory(path.parent)
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            self._connection = sqlite3.connect(
                path if path.exists() else ":memory:", _BUSY_SECONDS, isolation_level=None
            )
            try:
                if self._version() < len(migrations.MIGRATIONS):
                    self._migrate()
                self._connection.execute("PRAGMA synchronous = FULL")
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *values: object) -> list[Any]:
        with worded(self.path):
            return self._connection.execute(query, values).fetchall()

    def write(self, statements: Iterable[Statement]) -> None:
        """Run statements as one durable transaction."""
        with worded(self.path), self._transaction("IMMEDIATE"):
            for statement, values in statements:
                self._connection.execute(statement, values)

    @contextlib.contextmanager
    def consistent(self) -> Iterator[None]:
        """Reads inside see one moment, whatever a running apply commits meanwhile."""
        with worded(self.path), self._transaction("DEFERRED"):
            yield

    @contextlib.contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        self._connection.execute(f"BEGIN {mode}")
        with self._connection:
            yield

    def _version(self) -> int:
        application, version, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise _foreign(self.path)
        if version > len(migrations.MIGRATIONS):
            raise InputError(
                f"the state {self.path} is from a newer formup: its schema version is {version},"
                f" and this one knows up to {len(migrations.MIGRATIONS)}",
                "upgrade formup; the state was not touched",
            )
        return int(version)

    def _migrate(self) -> None:
        self._enable_wal()
        with self._transaction("IMMEDIATE"):
            for step in migrations.MIGRATIONS[self._version() :]:
                for statement in step.split(";"):
                    self._connection.execute(statement)
            self._connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._connection.execute(f"PRAGMA user_version = {len(migrations.MIGRATIONS)}")

    def _enable_wal(self) -> None:
        """SQLite does not wait for other processes here by itself."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
