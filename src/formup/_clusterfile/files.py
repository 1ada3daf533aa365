"""The `files` action."""

import functools
import hashlib
import json
import posixpath
from typing import Any

from formup._clusterfile.actions import Builder, TaskAction
from formup._clusterfile.expressions import Expression, Expressions
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.masking import holds_private_key
from formup._model.values import Value
from formup._model.work import Part, Payload, Shipped
from formup._source.shapes import Fields
from formup._source.stock import take_stock
from formup._source.tree import Scalar

_KINDS = ("template", "content", "source", "json", "absent")
_HIDDEN = "(not shown)"


class FilesAction(TaskAction):
    hook = "files"

    def __init__(
        self,
        entries: list[tuple[Scalar, Fields | None]],
        expressions: Expressions,
        diagnostics: Diagnostics,
    ) -> None:
        self._files: list[_File] = []
        for key, fields in entries:
            try:
                if fields is not None:
                    self._files.append(_File(key, fields, expressions))
            except InputError as error:
                if not (fields is not None and fields.flawed):
                    diagnostics.add(*error.diagnostics)
        self.expressions = [expression for file in self._files for expression in file.expressions]
        self.holdings = [("writes this path", p) for file in self._files for p in file.paths()]

    def arguments(self, builder: Builder) -> dict[str, Any]:
        return {"files": [entry for file in self._files for entry in file.entries(builder)]}

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """With digests in place of contents."""
        entries = [dict(entry) for entry in arguments["files"]]
        for entry in entries:
            if (data := entry.pop("data", None)) is not None:
                entry.update(sha256=_sha256(data), size=len(data))
        return {"compare": True, **arguments, "files": entries}


class _File:
    def __init__(self, key: Scalar, fields: Fields, expressions: Expressions) -> None:
        kinds = [kind for kind in _KINDS if fields.get(kind) not in (None, False)]
        if len(kinds) != 1:
            raise InputError(
                f"file '{key.text}' has {' and '.join(kinds) or 'no content'}",
                f"give exactly one of: {', '.join(_KINDS)}",
                key.place,
            )
        self._kind = kinds[0]
        self._key = key
        self._name = f"file {key.text}"
        self._mode: int | None = fields.get("mode")
        self._secret: bool = fields.get("secret", False)
        self._settings = {"path": expressions.text(key)}
        self._settings |= {
            k: expressions.text(fields[k]) for k in ("owner", "group") if k in fields
        }
        self._content: Expression | None = None
        self._latest: tuple[Value, tuple[Value, bytes]] | None = None
        self._shipped: list[Shipped] = []
        given = fields[self._kind]
        if self._kind == "source":
            self._shipped = take_stock(expressions.locate(given), given.place, expressions.folder)
        elif self._kind == "template":
            self._content = expressions.file(expressions.locate(given), given.place)
        elif self._kind == "content":
            self._content = expressions.text(given)
        elif self._kind == "json":
            data = given if isinstance(given, Expression) else expressions.value(given)
            self._content = data.then(_as_json)
        expressions.folder.has_secrets |= self._secret
        self._shipped_secrets = {
            shipped.data.decode(errors="replace").strip()
            for shipped in self._shipped
            if shipped.kind == "file" and shipped.data and self._secret
        }
        self._shipped_parts = {
            self._name + shipped.relative: self._shipped_part(shipped) for shipped in self._shipped
        }
        self.expressions = [*self._settings.values(), *filter(None, [self._content])]

    def paths(self) -> list[Scalar]:
        """Return the paths that it sets. A directory is not one, since tasks can share it."""
        if self._kind != "source":
            return [self._key]
        relatives = [shipped.relative for shipped in self._shipped if shipped.kind != "directory"]
        return [Scalar(self._key.text + relative, self._key.place) for relative in relatives]

    def entries(self, builder: Builder) -> list[dict[str, Any]]:
        """What the hook gets for this file, which is nothing while a value is missing."""
        builder.add_parts(self._shipped_parts)
        builder.add_secrets(self._shipped_secrets)
        content = self._content and builder.value(self._content, self._name)
        if content:
            builder.add_part(self._name, self._prepared(content)[0])
        elif self._kind == "absent":
            builder.add_part(self._name, Value.public("(absent)"))
        entry = self._entry(builder)
        if entry is None or (self._content and not content):
            return []
        if self._kind == "absent":
            return [entry | {"kind": "absent"}]
        if content:
            mode = 0o600 if content.secrets or self._secret else 0o644
            return [entry | {"kind": "file", "data": self._prepared(content)[1], "new_mode": mode}]
        return [self._shipped_entry(entry, shipped, builder) for shipped in self._shipped]

    def _prepared(self, content: Value) -> tuple[Value, bytes]:
        """As it may be shown, and as it is written. One that all nodes share is prepared once."""
        if self._latest is None or self._latest[0] is not content:
            shown = content
            if self._secret or holds_private_key(content.shown.encode(errors="replace")):
                shown = Value(content.data, _HIDDEN, content.secrets | {content.data})
            self._latest = (content, (shown, content.data.encode()))
        return self._latest[1]

    def _entry(self, builder: Builder) -> dict[str, Any] | None:
        name = f"settings of {self._key.text}"
        values = {
            key: builder.value(expression, name) for key, expression in self._settings.items()
        }
        known = {key: value for key, value in values.items() if value}
        if len(known) < len(values) or not self._is_safe(known["path"].data, builder):
            return None
        entry: dict[str, Any] = {key: value.data for key, value in known.items()}
        if known["path"].data == self._key.text:
            del known["path"]
        if self._mode is not None:
            entry["mode"] = self._mode
            known["mode"] = Value.public(f"{self._mode:04o}")
        if known:
            data = "\n".join(f"{key}: {value.data}" for key, value in known.items())
            shown = "\n".join(f"{key}: {value.shown}" for key, value in known.items())
            secrets = frozenset().union(*(value.secrets for value in known.values()))
            builder.add_part(name, Value(data, shown, secrets))
        return entry

    def _is_safe(self, path: str, builder: Builder) -> bool:
        """An expression that came out empty must not turn `/srv/{{ x }}` into all of /srv."""
        is_tree = bool(self._shipped) and self._shipped[0].kind == "directory"
        if path and "\0" not in path:
            last = posixpath.basename(path)
            if is_tree or (last not in ("", ".", "..") and path != "~"):
                return True
        builder.refuse(
            f"'{path}' does not name a file",
            self._key.place,
            "end the path with the name of the file or directory itself, without a slash",
        )
        return False

    def _shipped_part(self, shipped: Shipped) -> Part:
        summary = f"({shipped.kind})"
        if shipped.kind == "link":
            summary = f"(link to {(shipped.data or b'').decode()})"
        elif shipped.kind == "file":
            summary = f"({shipped.size:,} bytes, sha256 {shipped.sha256[:16]})"
        digest = shipped.sha256 + "x" * shipped.executable or summary
        if self._secret or holds_private_key(shipped.data):
            return Part(digest, _HIDDEN)
        if shipped.kind == "file" and shipped.data is not None and b"\0" not in shipped.data:
            summary = shipped.data.decode(errors="replace")
        return Part(digest, summary)

    def _shipped_entry(
        self, common: dict[str, Any], shipped: Shipped, builder: Builder
    ) -> dict[str, Any]:
        path = (common["path"].rstrip("/") + shipped.relative) or "/"
        entry: dict[str, Any] = common | {"path": path, "kind": shipped.kind}
        if shipped.kind == "link":
            return entry | {"target": (shipped.data or b"").decode()}
        if "mode" in entry and (
            shipped.kind == "directory" or (shipped.relative and shipped.executable)
        ):
            entry["mode"] |= (
                entry["mode"] & 0o444
            ) >> 2  # Whoever may read it may enter or run it.
        if shipped.kind == "directory":
            return entry
        entry["new_mode"] = (0o755 if shipped.executable else 0o644) & (
            0o700 if self._secret else 0o777
        )
        entry["executable"] = shipped.executable
        if shipped.data is not None:
            return entry | {"data": shipped.data}
        builder.add_payloads([Payload(shipped.path, shipped.sha256, shipped.size, path)])
        return entry | {"sha256": shipped.sha256, "size": shipped.size}


def _as_json(data: Any) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


@functools.lru_cache(maxsize=16)
def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
