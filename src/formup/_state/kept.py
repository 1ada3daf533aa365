"""Stores a stack's kept options. The files are apart from the values, so they need no key."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from formup._model.kept import Kept, KeptValue
from formup._state.database import PUT_ENTRY, Database, Statement
from formup._state.specs import OUTLINE
from formup._state.vault import Vault

_KIND = "kept"
_QUERY = f"SELECT value FROM entries WHERE stack = ? AND kind = '{_KIND}' AND name = ?"


def kept_files(database: Database, stack: str) -> Kept | None:
    """Return the kept options without their values, or None if the stack has never stored any."""
    rows = database.rows(_QUERY, stack, "files")
    return msgspec.json.decode(rows[0][0], type=Kept) if rows else None


def kept_options(database: Database, stack: str, vault: Vault) -> Kept | None:
    """Return the kept options, or None. Without the key, secret values are marked as unread."""
    with database.consistent():
        files, rows = kept_files(database, stack), database.rows(_QUERY, stack, "values")
    if files is None or not rows:
        return files
    if not vault.can_open(rows[0][0]):
        rows = database.rows(_QUERY, stack, f"{OUTLINE}values")
        if not rows:
            return replace(files, is_unread=True)
    values = msgspec.json.decode(vault.open(rows[0][0]), type=Kept)
    return replace(files, values=values.values, declared=values.declared)


def generated_names(database: Database, stack: str) -> list[str]:
    """Return the parameters that have a generated value, also those that have left the file."""
    query = "SELECT name FROM entries WHERE stack = ? AND kind = 'generated'"
    return [name for (name,) in database.rows(query, stack)]


def keep_statements(stack: str, kept: Kept | None, vault: Vault) -> Iterator[Statement]:
    """Yield the statements that replace a stack's kept options. None leaves it without any."""
    yield f"DELETE FROM entries WHERE stack = ? AND kind = '{_KIND}'", (stack,)
    if kept is None:
        return
    files = replace(kept, values={}, declared=())
    yield PUT_ENTRY, (stack, _KIND, "files", msgspec.json.encode(files))
    if kept.values:
        values = Kept(kept.values, declared=kept.declared)
        is_secret = any(value.is_secret for value in kept.values.values())
        sealed = vault.seal(msgspec.json.encode(values), is_secret)
        yield PUT_ENTRY, (stack, _KIND, "values", sealed)
        if is_secret:
            outlines = {name: _outline(value) for name, value in kept.values.items()}
            outline = msgspec.json.encode(replace(values, values=outlines))
            yield PUT_ENTRY, (stack, _KIND, f"{OUTLINE}values", outline)


def _outline(value: KeptValue) -> KeptValue:
    """Return what a plan without the key sees of a value: of a secret, only where it came from."""
    if not value.is_secret:
        return value
    sources = dict.fromkeys(value.beneath, "")
    return KeptValue(None, value.source, sources, is_secret=True, is_unread=True)
