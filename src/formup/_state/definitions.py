"""Keeps the definitions that were applied with success, for `rollback`."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from formup._model.definition import Definition
from formup._state.database import Database, Statement
from formup._state.vault import Vault

KEPT = 10
# The most that is stored of one definition's files. A rollback needs any others in their old place.
MAX_BYTES = 64 << 20
_PLAIN = 64  # the length of a SHA-256, which a keyed digest does not have


class Definitions:
    """A stack's latest applied definitions, and the content of the files that they name."""

    def __init__(self, database: Database, stack: str, vault: Vault) -> None:
        self._database = database
        self._stack = stack
        self._vault = vault

    def runs(self) -> list[int]:
        """Return the numbers of the runs whose definitions are kept, newest first."""
        query = "SELECT run FROM definitions WHERE stack = ? ORDER BY run DESC"
        return [run for (run,) in self._database.rows(query, self._stack)]

    def get(self, run: int) -> Definition:
        """Return the definition that a run applied. It has to be among `runs`."""
        query = "SELECT value FROM definitions WHERE stack = ? AND run = ?"
        stored = self._database.rows(query, self._stack, run)[0][0]
        return msgspec.json.decode(self._vault.open(stored), type=Definition)

    def content(self, sha256: str) -> bytes | None:
        """Return the content of the file with this digest, or None if it was not stored."""
        query = "SELECT value FROM files WHERE stack = ? AND sha256 = ?"
        rows = self._database.rows(query, self._stack, sha256)
        if not rows and self._is_keyed:
            rows = self._database.rows(query, self._stack, self._keyed(sha256))
        return self._vault.open(rows[0][0])[1:] if rows else None

    def read_ahead(self, contents: Mapping[str, bytes | Path]) -> dict[str, bytes]:
        """Read now what `keep` would have to, since a build may replace a file during the run."""
        stored = self._names()
        name = self._keyed if self._is_keyed else str
        return dict(_within_limit({s: c for s, c in contents.items() if name(s) not in stored}))

    def keep(
        self,
        run: int,
        definition: Definition,
        contents: Mapping[str, bytes | Path],
        *,
        secret: bool,
    ) -> Iterator[Statement]:
        """Yield the statements that store a run's definition, and drop what is no longer needed.

        A definition that equals the latest is not stored again.
        """
        stack, seal, stored = self._stack, self._vault.seal, self._names()
        name = self._keyed if secret or self._is_keyed else str
        for plain in [each for each in stored if len(each) == _PLAIN and name(each) != each]:
            statement = "UPDATE files SET sha256 = ?2 WHERE stack = ?1 AND sha256 = ?3"
            yield statement, (stack, name(plain), plain)
            stored.remove(plain)
            stored.add(name(plain))
        earlier = self.runs()[: KEPT - 1]
        if earlier and self.get(earlier[0]) == definition:
            return
        encoded = msgspec.json.encode(definition)
        yield "INSERT INTO definitions VALUES (?, ?, ?)", (stack, run, seal(encoded, secret))
        lacking = {sha256: each for sha256, each in contents.items() if name(sha256) not in stored}
        for sha256, data in _within_limit(lacking):
            # The mark in front keeps a plain file from being taken for a sealed one.
            value = seal(b"=" + data, secret)
            yield "INSERT INTO files VALUES (?, ?, ?)", (stack, name(sha256), value)
        oldest = min(earlier, default=run)
        yield "DELETE FROM definitions WHERE stack = ? AND run < ?", (stack, oldest)
        kept = (definition, *map(self.get, earlier))
        needed = {file.content for each in kept for file in each.files.values()}
        for unused in stored - set(map(name, needed)):
            yield "DELETE FROM files WHERE stack = ? AND sha256 = ?", (stack, unused)

    @functools.cached_property
    def _is_keyed(self) -> bool:
        return any(len(name) != _PLAIN for name in self._names())

    def _names(self) -> set[str]:
        """Return the names of the stored files: their SHA-256, or keyed digests of that."""
        query = "SELECT sha256 FROM files WHERE stack = ?"
        return {name for (name,) in self._database.rows(query, self._stack)}

    def _keyed(self, sha256: str) -> str:
        """Return a file's name in a stack with secrets, where a plain digest confirms a guess."""
        return self._vault.digest(sha256.encode(), True)


def _within_limit(contents: Mapping[str, bytes | Path]) -> Iterator[tuple[str, bytes]]:
    """Yield each digest with its content, leaving out files that are too large or have changed."""
    room = MAX_BYTES - sum(len(each) for each in contents.values() if isinstance(each, bytes))
    for sha256, content in contents.items():
        if isinstance(content, bytes):
            yield sha256, content
            continue
        try:
            data = content.read_bytes() if content.stat().st_size <= room else None
        except OSError:
            continue
        if data is not None and hashlib.sha256(data).hexdigest() == sha256:
            room -= len(data)
            yield sha256, data
