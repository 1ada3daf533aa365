"""The `source` of an entry of the `files` action: a file or a tree that is shipped as it is."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from formup._actions.base import WorkBuilder
from formup._model.masking import NOT_SHOWN
from formup._model.records import Snapshot
from formup._model.secrecy import holds_private_key
from formup._model.work import Digest, FileEntry, Fingerprint, Payload


class _FileFingerprint(Fingerprint, frozen=True):
    """The fingerprint of a shipped file.

    Its plain digest is its SHA-256, and its keyed one is made from that.
    """

    plain: str = ""

    def digests(self, *, keyed: bool) -> Iterator[str]:
        """Yield the digests that the state may have for this content, as a secret or as none."""
        yield from (self.digest, self.plain)
        if keyed and self.digester:
            yield self.digester(self.plain.encode(), True)


class FileSource:
    """Gives a fingerprint and a hook's entry for each file, link and directory of a source."""

    def __init__(self, name: str, files: list[FileEntry], *, declared: bool | None) -> None:
        """Take the scanned files. If `secret` is `declared` false, only private keys are secret."""
        if declared is False:
            files = [replace(each, passwords=()) for each in files]
        self._files = files
        self._is_secret = is_secret = bool(declared)
        self.is_directory = files[0].kind == "directory"
        self._name = name
        self._latest: tuple[Digest, dict[str, Fingerprint]] | None = None
        self._secrets = {text for shipped in self._files for text in shipped.secrets}
        self._hidden = {
            name + shipped.relative: shipped
            for shipped in files
            if is_secret and shipped.kind == "file" and shipped.size
        }
        self._secrets.update(map(_secret, self._hidden.values()))

    def relatives(self) -> list[str]:
        """Return the relative paths of its files and links."""
        return [shipped.relative for shipped in self._files if shipped.kind != "directory"]

    def add_fingerprints(self, builder: WorkBuilder) -> None:
        """Add a fingerprint for each entry, and the source's secrets.

        A secret's digest is keyed, since a plain one would let a guess be confirmed. A plain one
        that an earlier formup has stored serves until the content changes, so that the unit does
        not run again.
        """
        digest = builder.digest
        if self._latest is None or self._latest[0] is not digest:
            made = {self._name + e.relative: self._fingerprint(e, digest) for e in self._files}
            self._latest = (digest, made)
        builder.add_fingerprints(self._latest[1])
        builder.add_secrets(self._secrets)
        for name, shipped in self._hidden.items():
            plain = _digest(shipped)
            if (name, plain) not in builder.from_state(_plain_secret_digests):
                keyed = digest(plain.encode(), True)
                hidden = _FileFingerprint(keyed, NOT_SHOWN, is_keyed=True, plain=plain)
                builder.add_fingerprints({name: hidden})

    def entries(self, settings: dict[str, Any], builder: WorkBuilder) -> list[dict[str, Any]]:
        """Return what the hook gets, given the path, owner, group and mode of the whole."""
        if self.is_directory:
            settings = settings | {"root": settings["path"].rstrip("/") or "/"}
        return [self._entry(settings, shipped, builder) for shipped in self._files]

    def as_archive(self, folder: str, builder: WorkBuilder) -> dict[str, Any]:
        """Have the file sent as an archive for a folder, and return what the hook gets of it."""
        shipped = self._files[0]
        builder.add_payload(Payload(shipped.path, shipped.sha256, shipped.size, folder))
        return {"sha256": shipped.sha256}

    def _fingerprint(self, shipped: FileEntry, digester: Digest) -> Fingerprint:
        """Return an entry's fingerprint, which shows the text of a small, public file."""
        summary = f"({shipped.kind})"
        if shipped.kind == "link":
            summary = f"(link to {shipped.content})"
        elif shipped.kind == "file":
            summary = f"({shipped.size:,} bytes, sha256 {shipped.sha256[:16]})"
        digest = _digest(shipped) or summary
        if self._is_secret or shipped.secrets or holds_private_key(shipped.data):
            summary = NOT_SHOWN
        elif shipped.kind == "file" and shipped.data is not None and b"\0" not in shipped.data:
            summary = shipped.data.decode(errors="replace")
        return _FileFingerprint(digest, summary, digester=digester, plain=digest)

    def _entry(
        self, settings: dict[str, Any], shipped: FileEntry, builder: WorkBuilder
    ) -> dict[str, Any]:
        path = (settings["path"].rstrip("/") + shipped.relative) or "/"
        entry: dict[str, Any] = settings | {"path": path, "kind": shipped.kind}
        if shipped.relative:
            entry.pop("purge", None)
        if shipped.kind == "link":
            return entry | {"target": shipped.content}
        is_program = bool(shipped.relative) and shipped.executable
        if "mode" in entry and (shipped.kind == "directory" or is_program):
            # Whoever may read it may enter or run it.
            entry["mode"] |= (entry["mode"] & 0o444) >> 2
        if shipped.kind == "directory":
            return entry
        secret = self._is_secret or bool(shipped.secrets)
        mode = (0o755 if shipped.executable else 0o644) & (0o700 if secret else 0o777)
        entry |= {"new_mode": mode, "executable": shipped.executable, "secret": secret}
        if shipped.data is not None:
            return entry | {"data": shipped.data}
        builder.add_payload(Payload(shipped.path, shipped.sha256, shipped.size, path))
        return entry | {"sha256": shipped.sha256, "size": shipped.size}


def _plain_secret_digests(snapshot: Snapshot) -> set[tuple[str, str]]:
    """Return the stored names and digests that are a secret file's plain SHA-256."""
    specs = [record.spec for record in snapshot.units.values()]
    specs += [attempt.spec for attempt in snapshot.open_attempts.values()]
    found: set[tuple[str, str]] = set()
    for spec in {id(spec): spec for spec in specs}.values():
        entries = spec.audit.args.get("files", ()) if spec.audit else ()
        closed = {entry["sha256"] for entry in entries if entry.get("new_mode") in (0o600, 0o700)}
        found.update(pair for pair in spec.parts.items() if pair[1].removesuffix("x") in closed)
    return found


def _digest(shipped: FileEntry) -> str:
    return shipped.sha256 + ("x" if shipped.executable else "")


def _secret(shipped: FileEntry) -> str:
    """Return the text to mask. For a file that is not held, one that no output has stands in."""
    text = (shipped.data or b"").decode(errors="replace").strip()
    return text or f"secret file {shipped.sha256}"
