"""The `hiera` action: a directory of data files, with a hiera.yaml for them."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from formup._actions import spelled_out
from formup._actions.base import ActionContext, WorkBuilder, texts
from formup._actions.files.action import FilesAction
from formup._expressions.expression import Expression
from formup._model.errors import InputError
from formup._source import yaml11
from formup._source.document import parse
from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree

_BACKENDS = ("data_hash", "lookup_key", "data_dig", "hiera3_backend")
_FORMATS = {".yaml": "yaml_data", ".yml": "yaml_data", ".json": "json_data"}


def read(given: Scalar | Fields, reading: ActionContext) -> "HieraAction":
    return HieraAction(spelled_out(given, "config", reading), reading)


def directory_of(task: str) -> str:
    """Relative to the work directory."""
    return f"hiera/{quote(task, safe='')}.d"


def literal(data: Any) -> Any:
    """Keep Hiera from taking a value for its own kind of expression."""
    if isinstance(data, dict):
        return {literal(key): literal(item) for key, item in data.items()}
    if isinstance(data, list):
        return [literal(item) for item in data]
    return data.replace("%{", "%{literal('%')}{") if isinstance(data, str) else data


class HieraAction(FilesAction):
    hook = "hiera"
    gives_outputs = True

    def __init__(self, fields: Fields, reading: ActionContext) -> None:
        if not fields.keys() & {"config", "source", "data"}:
            raise InputError("this has no data", "give 'data', 'source' or 'config'")
        self._directory = directory_of(reading.label)
        self._fields, self._reading = fields, reading
        self._entries: list[tuple[Scalar, Fields | None]] = []
        for key, tree in fields.get("data", ()):
            self._add(f"data/{key.text}.json", json=self._data(tree))
        if "source" in fields:
            self._add("source", source=fields["source"])
        levels = [*self._levels(), *(self._config(fields["config"]) if "config" in fields else ())]
        config = {"version": 5, "hierarchy": levels}
        self._add("hiera.yaml", json=Expression(reading.place, lambda _: config))
        super().__init__(self._entries, reading.expressions, reading.diagnostics)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        return super().arguments(builder) | {"directory": self._directory}

    def removal(self) -> dict[str, Any]:
        return {"directory": self._directory, "files": []}

    def _add(self, name: str, **content: object) -> None:
        place, secret = self._reading.place, self._fields.get("secret", False)
        fields = Fields.of(place, mode=0o600, secret=secret and name != "hiera.yaml", **content)
        self._entries.append((Scalar(f"{self._directory}/{name}", place), fields))

    def _data(self, tree: Tree) -> Expression:
        def checked(data: Any) -> Any:
            if not isinstance(data, dict | None):
                raise InputError("a data file is a map", "write 'KEY: VALUE' lines", tree.place)
            return data or {}

        return self._reading.expressions.value(tree, literal).then(checked)

    def _levels(self) -> Iterator[dict[str, Any]]:
        fields = self._fields
        inline = [key.text for key, _ in fields.get("data", ())]
        names = texts(fields.get("hierarchy", ())) or [*inline, *["common"] * ("source" in fields)]
        if not any("%{" in name for name in names):
            for key, _ in fields.get("data", ()):
                if key.text not in names:
                    message = f"'{key.text}' is not in the hierarchy, so it is never read"
                    self._reading.diagnostics.error(message, key.place, "add it there")
        places = [("data", ".json")] * bool(inline)
        if "source" in fields:
            source = self._reading.expressions.locate(fields["source"])
            suffixes = {path.suffix for path in source.rglob("*")}
            places += [("source", suffix) for suffix in _FORMATS if suffix in suffixes]
        for name in dict.fromkeys(names):
            for datadir, suffix in places:
                stem = name.removesuffix(suffix)
                level = {"datadir": datadir, "data_hash": _FORMATS[suffix], "path": stem + suffix}
                yield {"name": f"{datadir}/{stem}{suffix}", **level}

    def _config(self, given: Scalar) -> Iterator[dict[str, Any]]:
        expressions = self._reading.expressions
        path = expressions.locate(given)
        tree = parse(expressions.folder.read(path, given.place), self._reading.diagnostics, ())
        config = yaml11.value(tree)
        if not (isinstance(config, dict) and config.get("version") == 5):
            remedy = "convert it, or give its data directory as 'source' and its 'hierarchy'"
            raise InputError("this is not a hiera.yaml of version 5", remedy, tree.place)
        defaults = config.get("defaults") or {}
        levels = config.get("hierarchy") or [{"name": "common", "path": "common.yaml"}]
        if not all(isinstance(part, dict) for part in (defaults, *levels)):
            raise InputError("a level of this hierarchy is not a map", "correct it", tree.place)
        shipped: dict[str, str] = {}
        for level in levels:
            has_backend = any(key in level for key in _BACKENDS)
            inherited = {k: v for k, v in defaults.items() if k == "datadir" or not has_backend}
            level = {"name": "", "datadir": "data"} | inherited | level
            if not any(key in level for key in _BACKENDS):
                level["data_hash"] = "yaml_data"
            head, mark, tail = str(level["datadir"]).partition("%{")
            local = (head.rpartition("/")[0] or ".") if mark else head
            if not head.startswith("/"):
                if local not in shipped:
                    shipped[local] = f"datadir{len(shipped) + 1}"
                    source = Scalar(expressions.folder.original(path.parent / local), given.place)
                    self._add(shipped[local], source=source)
                rest = f"/{head.rpartition('/')[2]}{mark}{tail}" if mark else ""
                level["datadir"] = shipped[local] + rest
            yield level
