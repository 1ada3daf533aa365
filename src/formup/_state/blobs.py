"""Writes blobs: specs and the texts that plans show, each once, under its digest."""

import functools
from collections.abc import Callable

import msgspec

from formup._model.records import Snapshot, Spec
from formup._model.work import Fingerprint
from formup._state import pieces, specs
from formup._state.database import Database
from formup._state.vault import Vault

_PUT_BLOB = "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_encode = msgspec.json.encode


class BlobWriter:
    """Queues a stack's blobs, and remembers which ones need not be written again."""

    def __init__(
        self,
        database: Database,
        stack: str,
        vault: Vault,
        snapshot: Snapshot,
        write: Callable[[str, str, bytes], None],
    ) -> None:
        """`write` queues a statement with the values that follow the stack's name."""
        self._database = database
        self._stack = stack
        self._vault = vault
        self._snapshot = snapshot
        self._write = write
        self._queued: set[str] = set()
        self._whole: set[str] | None = None  # the long ones that are not stored in pieces
        # By a spec's identity, its digest. Holding the spec keeps another from getting that id.
        self._specs: dict[int, tuple[Spec, str]] = {}
        # Gives the name of the blob for a spec's long text, be that secret or not.
        self.text_digest: Callable[[str, bool], str] = functools.lru_cache(256)(
            lambda text, secret: "text " + vault.digest(text.encode(), secret)
        )

    def forget(self) -> None:
        """Assume nothing of what is stored, since statements were dropped or blobs pruned."""
        self._queued.clear()
        self._specs.clear()
        self._whole = None

    def put_shown(self, fingerprint: Fingerprint) -> None:
        """Store the text that is shown for a fingerprint."""
        if fingerprint.digest not in self._queued:
            shown = fingerprint.shown.encode()
            self._put(fingerprint.digest, shown, pieces.OF_A_SHOWN_TEXT, secret=False)

    def put_spec(self, spec: Spec) -> str:
        """Store a spec once for all the units that share it, and return its digest."""
        if id(spec) not in self._specs:
            self._specs[id(spec)] = spec, self._put_new_spec(spec)
        return self._specs[id(spec)][1]

    def _put_new_spec(self, spec: Spec) -> str:
        def put_text(text: str) -> str:
            if (digest := self.text_digest(text, secret)) not in self._queued:
                self._put(digest, _encode(text), secret=secret)
            return digest

        secret = bool(spec.secrets)
        data = _encode(specs.packed(spec, put_text))
        digest = "spec " + self._vault.digest(data, secret)
        if secret and digest not in self._queued:
            self._put(specs.OUTLINE + digest, _encode(specs.outline(spec)), secret=False)
        self._put(digest, data, secret=secret or spec.is_scrubbed)
        return digest

    def _put(
        self, digest: str, data: bytes, prefix: str = pieces.OF_A_SPEC, *, secret: bool
    ) -> None:
        """Store data under its digest. If it goes in pieces, their names have the `prefix`."""
        if digest in self._queued:
            return
        seal = self._vault.seal
        if len(data) < pieces.SHORTEST_BLOB or len(self._snapshot.nodes) < pieces.FEWEST_NODES:
            rows = {digest: seal(data, secret)}
        elif self._is_stored_whole(digest):
            return  # Scrubbing may have sealed it, and its pieces would be in the clear again.
        else:
            listed, cut = pieces.split(data, prefix, self._vault, secret=secret)
            rows = {n: seal(each, secret) for n, each in cut.items() if n not in self._queued}
            rows[digest] = listed
        self._queued.update(rows)
        for name, stored in rows.items():
            self._write(_PUT_BLOB, name, stored)

    def _is_stored_whole(self, digest: str) -> bool:
        if self._whole is None:
            self._whole = pieces.stored_whole(self._database, self._stack)
        return digest in self._whole
