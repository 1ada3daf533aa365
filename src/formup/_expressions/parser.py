"""Parses a template as it was written: with its carriage returns, and by its `#jinja2:` header."""

import ast
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser

from formup._model.diagnostics import suggest
from formup._model.errors import InputError

HEADER = "#jinja2:"
_OPTIONS: dict[str, type] = {
    **{
        f"{kind}_{end}_string": str
        for kind in ("block", "variable", "comment")
        for end in ("start", "end")
    },
    **dict.fromkeys(("line_statement_prefix", "line_comment_prefix", "newline_sequence"), str),
    **dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), bool),
}
# Jinja turns every carriage return into a line feed. These are white space to it too, and no more.
_STAND_INS = "\x1c\x1d\x1e\x1f"


def parse(environment: jinja2.Environment, text: str, name: str | None) -> nodes.Template:
    """Return a template's syntax tree. Raise InputError for a bad header, or Jinja's own error."""
    stand_in = next((each for each in _STAND_INS if "\r" in text and each not in text), "\r")
    text = text.replace("\r", stand_in)
    skipped = 1 if text.startswith(HEADER) else 0  # lines
    if skipped:
        header, _, text = text.partition("\n")
        environment = _overlaid(environment, header.removeprefix(HEADER))
    try:
        tree = Parser(environment, text, name, name).parse()
    except jinja2.TemplateSyntaxError as error:
        error.lineno += skipped
        raise
    for node in tree.find_all(nodes.Node):
        node.lineno = (node.lineno or 0) + skipped
        if isinstance(node, nodes.TemplateData):
            node.data = node.data.replace(stand_in, "\r")
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            node.value = node.value.replace(stand_in, "\r")
    return tree


def _overlaid(environment: jinja2.Environment, header: str) -> jinja2.Environment:
    """Return an environment with a header's options.

    The header is Ansible's, and there `trim_blocks` holds unless it says otherwise.
    """
    options: dict[str, Any] = {"trim_blocks": True}
    example = "write it as in: #jinja2: lstrip_blocks: True, variable_start_string: '[%'"
    for pair in header.split(","):
        key, _, text = map(str.strip, pair.partition(":"))
        if key not in _OPTIONS:
            raise InputError(f"the header has no option '{key}'", suggest(key, _OPTIONS, example))
        try:
            options[key] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            options[key] = {"true": True, "false": False}.get(text)
        if type(options[key]) is not _OPTIONS[key] or options[key] == "":
            raise InputError(f"the header's '{key}' cannot be {text or 'empty'}", example)
    try:
        return environment.overlay(**options)
    except AssertionError as error:
        raise InputError(f"the header is of no use: {error}", example) from None
