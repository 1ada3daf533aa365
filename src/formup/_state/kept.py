"""Stores what a stack keeps of its options. The files are apart, since they need no key."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from formup._model.kept import Kept
from formup._state import outlines
from formup._state.database import Database, Statement, upsert
from formup._state.vault import Vault

_KIND = "kept"
_QUERY = f"SELECT value FROM entries WHERE stack = ? AND kind = '{_KIND}' AND name = ?"
_PUT = upsert("entries", "stack kind name", "value")


def kept_files(database: Database, stack: str) -> Kept | None:
    """Without the values. None if the stack has never stored what it keeps."""
    rows = database.rows(_QUERY, stack, "files")
    return msgspec.json.decode(rows[0][0], type=Kept) if rows else None


def kept_options(database: Database, stack: str, vault: Vault) -> Kept | None:
    with database.consistent():
        files, rows = kept_files(database, stack), database.rows(_QUERY, stack, "values")
    if files is None or not rows:
        return files
    if not vault.can_open(rows[0][0]):
        rows = database.rows(_QUERY, stack, f"{outlines.OUTLINE}values")
        if not rows:
            return replace(files, is_unread=True)
    values = msgspec.json.decode(vault.open(rows[0][0]), type=Kept)
    return replace(files, values=values.values, declared=values.declared)


def generated_names(database: Database, stack: str) -> list[str]:
    """The parameters for which the state has a generated value, also those that have left."""
    query = "SELECT name FROM entries WHERE stack = ? AND kind = 'generated'"
    return [name for (name,) in database.rows(query, stack)]


def keep_statements(stack: str, kept: Kept | None, vault: Vault) -> Iterator[Statement]:
    """What stores it in place of the last. None leaves nothing."""
    yield f"DELETE FROM entries WHERE stack = ? AND kind = '{_KIND}'", (stack,)
    if kept is not None:
        yield (
            _PUT,
            (stack, _KIND, "files", msgspec.json.encode(replace(kept, values={}, declared=()))),
        )
    if kept is not None and kept.values:
        values = Kept(kept.values, declared=kept.declared)
        is_secret = any(value.is_secret for value in kept.values.values())
        yield _PUT, (stack, _KIND, "values", vault.seal(msgspec.json.encode(values), is_secret))
        if is_secret:
            outline = msgspec.json.encode(outlines.of_kept(values))
            yield _PUT, (stack, _KIND, f"{outlines.OUTLINE}values", outline)
