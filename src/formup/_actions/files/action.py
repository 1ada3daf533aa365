"""The `files` action."""

import functools
import hashlib
import json
import posixpath
from typing import Any

from formup._actions.base import ActionContext, Holding, TaskAction, WorkBuilder
from formup._actions.files import paths
from formup._actions.files.sources import FileSource
from formup._expressions.expression import Expression
from formup._model.diagnostics import Diagnostic, Diagnostics
from formup._model.errors import InputError
from formup._model.masking import NOT_SHOWN
from formup._model.secrecy import holds_private_key, judged_map, may_hold_secret
from formup._model.values import Value
from formup._runner.hooks.pem import private_keys
from formup._source.collecting import collecting
from formup._source.common_shapes import PATH
from formup._source.scan import scan_tree
from formup._source.shapes import FLAG, Anything, Fields, Key, MapOf, Numbers, Parsed, Record, Text
from formup._source.tree import Scalar

_KINDS = ("template", "content", "source", "json", "absent")

# YAML 1.1 reads 0644 as 420, and YAML 1.2 as 644.
_MODE = Parsed(
    'an octal mode, such as "0644"',
    r"(?:0o|0)?[0-7]{3,4}",
    lambda text: int(text, 8),
    Numbers(0, 7777, whole=True),
)
_OWNERSHIP = "A name or a number. Without it, a file keeps its own."

FILE = Record(
    {
        "template": Key(
            PATH,
            "A Jinja file. It may include others, which are looked for beside it and then beside"
            " the cluster file.",
        ),
        "content": Key(Text(empty=True), "Text, with expressions"),
        "source": Key(
            PATH,
            "A file or directory, byte for byte. Links inside it stay links; `.git` and `.formup`"
            " are left out. A directory is [mirrored](cluster-file.md#mirroring).",
        ),
        "json": Key(Anything(), "A value, written as JSON"),
        "absent": Key(FLAG, "`true` removes the file or tree"),
        "mode": Key(
            _MODE,
            "Octal. In a directory, subdirectories and programs get `x` wherever it has `r`."
            " Without it, a file keeps its mode; a new one gets 0644, 0755 if its source is"
            " executable, or 0600 if it holds a secret.",
        ),
        "owner": Key(Text("a user name or number"), _OWNERSHIP),
        "group": Key(Text("a group name or number"), _OWNERSHIP),
        "secret": Key(
            FLAG,
            "The content is a secret: keep it out of plans and the state, and from other users."
            " With `false`, [passwords that it spells out](#files-with-secrets) are none.",
        ),
        "literal": Key(FLAG, "`true` takes `*`, `[`, `$HOME` and the like as part of the name"),
    },
    {"src": "write 'source', or 'template' to have it rendered"},
)


class FilesAction(TaskAction):
    """Writes and removes files, from templates, text, data or the project's own files."""

    key = Key(MapOf("file", PATH, FILE), "[Files](cluster-file.md#files) to write or remove")
    hook = "files"
    runs_programs = False

    def __init__(self, given: list[tuple[Scalar, Fields | None]], context: ActionContext) -> None:
        diagnostics = context.diagnostics
        self._files: list[_File] = []
        # A stored definition cannot be given a `mode`, and must still be one to go back to.
        self._leniency = {"is_lenient": True} if diagnostics.allows_slips else {}
        for key, fields in given:
            if fields is not None:
                # What follows from a mistake among its keys is not reported.
                with collecting(Diagnostics() if fields.flawed else diagnostics):
                    self._files.append(_File(key, fields, context))
        self.expressions = [expression for file in self._files for expression in file.expressions]
        self.holdings = [holding for file in self._files for holding in file.holdings()]

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return an entry for each file, link and directory that is written or removed."""
        entries = [entry for file in self._files for entry in file.entries(builder)]
        return {"files": entries, **self._leniency}

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments for finding drift, with digests in place of contents."""
        entries = [dict(entry) for entry in arguments["files"]]
        for entry in entries:
            if (data := entry.pop("data", None)) is not None:
                entry.update(sha256=_sha256(data), size=len(data))
        return {"compare": True, **arguments, "files": entries}


class _File:
    """One key of the action: a path, and what is to be there."""

    def __init__(self, key: Scalar, fields: Fields, context: ActionContext) -> None:
        expressions = context.expressions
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
        self._is_judged = self._kind == "json" and "secret" not in fields
        self._is_literal: bool = fields.get("literal", False)
        self._diagnostics = context.diagnostics
        self._marked_path = paths.marked(key, expressions)
        self._settings = {"path": expressions.text(key)}
        self._settings |= {
            k: expressions.text(fields[k]) for k in ("owner", "group") if k in fields
        }
        self._content: Expression | None = None
        self._latest: tuple[Value, tuple[Value, bytes]] | None = None
        self._source: FileSource | None = None
        given = fields[self._kind]
        if self._kind == "source":
            scanned = scan_tree(expressions.locate(given), given.place, expressions.folder)
            self._source = FileSource(self._name, scanned, declared=fields.get("secret"))
        elif self._kind == "template":
            self._content = expressions.file(expressions.locate(given), given.place)
        elif self._kind == "content":
            self._content = expressions.text(given)
        elif self._kind == "json":
            data = given if isinstance(given, Expression) else expressions.value(given)
            self._content = data.then(_as_json)
        expressions.folder.has_secrets |= self._secret
        self.expressions = [*self._settings.values(), *filter(None, [self._content])]

    def holdings(self) -> list[Holding]:
        """Return the paths that it sets. A directory is not one, since tasks can share it."""
        relatives = self._source.relatives() if self._source else [""]
        place, held = self._key.place, (self._key.text + relative for relative in relatives)
        return [Holding("writes this path", place, path, can_overwrite=True) for path in held]

    def entries(self, builder: WorkBuilder) -> list[dict[str, Any]]:
        """Return what the hook gets for this file, which is nothing while a value is missing."""
        if self._source:
            self._source.add_fingerprints(builder)
        content = self._content and builder.value(self._content, self._name)
        if content:
            builder.add_fingerprint(self._name, self._prepared(content)[0])
        elif self._kind == "absent":
            builder.add_fingerprint(self._name, Value.public("(absent)"))
        entry = self._entry(builder)
        if entry is None or (self._content and not content):
            return []
        if self._source:
            return self._source.entries(entry, builder)
        if not content:
            return [entry | {"kind": "absent"}]
        shown, data = self._prepared(content)
        secret = bool(shown.secrets or self._secret or private_keys(data))
        mode = 0o600 if secret else 0o644
        return [entry | {"kind": "file", "data": data, "new_mode": mode, "secret": secret}]

    def _prepared(self, content: Value) -> tuple[Value, bytes]:
        """Return the content as it may be shown, and as it is written.

        One that all nodes share is prepared once.
        """
        if self._latest is None or self._latest[0] is not content:
            shown = _judged_by_keys(content) if self._is_judged else content
            if self._secret or holds_private_key(content.shown.encode(errors="replace")):
                shown = Value(content.data, NOT_SHOWN, content.secrets | {content.data})
            self._latest = (content, (shown, content.data.encode()))
        return self._latest[1]

    def _entry(self, builder: WorkBuilder) -> dict[str, Any] | None:
        """Return the path, owner, group and mode, or None if one is unknown or refused."""
        name = f"settings of {self._key.text}"
        values = {
            key: builder.value(expression, name) for key, expression in self._settings.items()
        }
        known = {key: value for key, value in values.items() if value}
        if len(known) < len(values) or not self._names_a_file(known["path"], builder):
            return None
        is_safe = self._is_safe(known["path"], name, builder)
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
            builder.add_fingerprint(name, Value(data, shown, secrets))
        return entry if is_safe else None

    def _names_a_file(self, path: Value, builder: WorkBuilder) -> bool:
        """Refuse a path that ends in no name.

        An expression that came out empty must not turn `/srv/{{ x }}` into all of /srv.
        """
        if path.data and "\0" not in path.data:
            is_tree = self._source is not None and self._source.is_directory
            last = posixpath.basename(path.data)
            if is_tree or (last not in ("", ".", "..") and path.data != "~"):
                return True
        remedy = "end the path with the name of the file or directory itself, without a slash"
        builder.refuse(Diagnostic(f"'{path.shown}' does not name a file", self._key.place, remedy))
        return False

    def _is_safe(self, path: Value, name: str, builder: WorkBuilder) -> bool:
        """Refuse a slip in the path. In a stored definition it stands, unless it would remove."""
        place, is_absent = self._key.place, self._kind == "absent"
        marked = self._marked_path and builder.value(self._marked_path, name)
        slip = stray = None
        if marked:
            slip = stray = paths.stray_segment(marked.data, path.shown, place, is_absent=is_absent)
        if not (slip or self._is_literal):
            slip = paths.shell_syntax(path.data, path.shown, place, is_absent=is_absent)
        if slip and not self._diagnostics.allows_slips:
            builder.refuse(slip)
            return False
        if stray and is_absent:
            message = f"{stray.message}, so nothing is removed there"
            self._diagnostics.warn(message, place, "if it is to go, remove it on the node")
            return False
        return True


def _judged_by_keys(content: Value) -> Value:
    """Add the values of a JSON text whose keys say that they are secret."""
    if not (content.shown.startswith("{") and may_hold_secret(content.data)):
        return content
    secrets = judged_map(json.loads(content.data), {}).secrets
    shown = _as_json(judged_map(json.loads(content.shown), {}).shown)
    return Value(content.data, shown, content.secrets | secrets)


def _as_json(data: Any) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


@functools.lru_cache(maxsize=16)
def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
