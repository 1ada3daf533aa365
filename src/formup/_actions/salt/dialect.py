"""Salt's own Jinja tags and filters, and its way of reading YAML and choosing renderers."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import yaml
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

EXTENSIONS = ("jinja2.ext.do", "jinja2.ext.loopcontrols", f"{__name__}.SerializerTags")
# Renderers that only turn text into data, and so cannot choose between nodes.
_OF_DATA = frozenset(
    {"yaml", "json", "yamlex", "hjson", "json5", "toml", "tomlmod", "gpg", "nacl", "aws_kms"}
)
_SHEBANG = re.compile(r"#!(?!/)(.*)")
_FORMATS = ("yaml", "json", "text")


class SerializerTags(Extension):
    """Parses `import_yaml`, `load_yaml` and their kin into uses of the `load_*` filters."""

    tags = {f"{verb}_{kind}" for verb in ("import", "load") for kind in _FORMATS}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node | list[nodes.Node]:
        """Return the statements that one tag stands for."""
        tag, line = parser.stream.current.value, parser.stream.current.lineno
        verb, _, kind = tag.partition("_")
        first: nodes.Node
        if verb == "import":
            first = imported = parser.parse_import()
            name = imported.target
        else:
            next(parser.stream)
            parser.stream.expect("name:as")
            name = parser.parse_assign_target(name_only=True).name
            body = parser.parse_statements(("name:endload",), drop_needle=True)
            first = nodes.AssignBlock(nodes.Name(name, "store"), None, body)
        loaded = nodes.Filter(nodes.Name(name, "load"), f"load_{kind}", [], [], None, None)
        assignment = nodes.Assign(nodes.Name(name, "store"), loaded)
        return [first.set_lineno(line), assignment.set_lineno(line)]


def _flags(ignorecase: bool, multiline: bool) -> int:
    return (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0)


def _groups(
    find: Callable[..., re.Match[str] | None],
    txt: str,
    rgx: str,
    ignorecase: bool = False,
    multiline: bool = False,
) -> tuple[str, ...] | None:
    found = find(rgx, txt, _flags(ignorecase, multiline))
    return (found.groups() or (found[0],)) if found else None


def _replaced(
    txt: str, rgx: str, val: str, ignorecase: bool = False, multiline: bool = False
) -> str:
    return re.sub(rgx, val, txt, flags=_flags(ignorecase, multiline))


def _unique(values: Iterable[Any]) -> list[Any]:
    items = list(values)
    return [item for number, item in enumerate(items) if item not in items[:number]]


# Those that take the place of Jinja's, and those with which templates take a node's name apart.
FILTERS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "unique": _unique,
    "regex_match": functools.partial(_groups, re.match),
    "regex_search": functools.partial(_groups, re.search),
    "regex_replace": _replaced,
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads YAML as Salt does: `0644` is 644, and a date is text."""


def _integer(loader: _Loader, node: yaml.ScalarNode) -> Any:
    if re.fullmatch(r"0[0-9_]+", node.value):
        return int(node.value.replace("_", ""))
    return loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def load_yaml(text: str) -> Any:
    """Return the data of a text. Raises YAMLError."""
    return yaml.load(text, _Loader)


def template_engine(text: str, config: Mapping[str, Any]) -> str:
    """Return `jinja`, the name of another renderer that runs a file's code, or "" for none."""
    shebang = _SHEBANG.match(text)
    line = shebang[1].strip() if shebang else str(config.get("renderer", "jinja|yaml"))
    if line.count("_") == 1 and line.partition("_")[0] in ("yaml", "json"):
        line = "|".join(reversed(line.split("_")))  # an old way to write it, as in yaml_jinja
    first, *rest = (stage.strip().partition(" ")[0] for stage in line.split("|"))
    if later := next((stage for stage in rest if stage not in _OF_DATA), ""):
        return line if later == "jinja" else later
    return "" if first in _OF_DATA else first
