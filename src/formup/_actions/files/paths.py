"""Refuses a path of the `files` action that would lead elsewhere than its author has in mind."""

import posixpath
import re
from collections.abc import Iterator

from msgspec.structs import replace

from formup._expressions.expression import Expression, Expressions, is_jinja
from formup._model.diagnostics import Diagnostic, Place
from formup._runner.hooks.shared_directories import is_shared
from formup._source.tree import Scalar

# A character that Unicode keeps for a program's own use. It stands around what an expression gives.
_MARK = "\ufdd0"
_GLOB = re.compile(r"[*?]|\[[^/]+\]|\{[^/]*,[^/]*\}")
# Names such as Java's `Outer$Inner.class` have a `$` too, but not in these ways.
_VARIABLE = re.compile(r"\$HOME\b|\$\{\w+\}|(?<![^/])\$[A-Za-z_]\w*(?![^/])")
_AS_IT_STANDS = "if the name is meant as it stands, add 'literal: true'"


def marked(key: Scalar, expressions: Expressions) -> Expression | None:
    """Return the path with marks around whatever its expressions give, if it has any."""
    if not is_jinja(key.text):
        return None
    import jinja2

    try:
        tokens = list(jinja2.Environment().lex(key.text))
    except jinja2.TemplateSyntaxError:
        return None  # The path itself reports that.
    text, closes_block = "", False
    for _, kind, token in tokens:
        closes_block |= kind == "name" and token in ("endif", "endfor")
        text += _MARK + token if kind == "variable_begin" else token
        if kind == "variable_end":
            text += _MARK
        elif kind == "block_end" and closes_block:
            text, closes_block = text + 2 * _MARK, False
    return expressions.text(replace(key, text=text))


def stray_segment(
    marked_path: str, shown: str, place: Place, *, is_absent: bool
) -> Diagnostic | None:
    """Refuse a segment that an expression has left empty, or has made `.` or `..`."""
    for name in _stray_segments(marked_path, is_absent):
        what = f"the segment '{name}'" if name else "an empty segment"
        remedy = "give it a value that is not empty and has no slash at its end or doubled"
        if name:
            remedy = f"give it a value without '{name}', or write that in the path itself"
        message = f"an expression gives {what} in the path '{shown}'"
        return Diagnostic(message, place, f"{remedy}; to skip the task instead, use 'when'")
    return None


def _stray_segments(marked_path: str, is_absent: bool) -> Iterator[str]:
    is_inside, before = False, ""
    for index, segment in enumerate(marked_path.split("/")):
        marks, name = segment.count(_MARK), segment.replace(_MARK, "")
        # A directory's name may end in a slash. So does `store/` with an empty value after it,
        # and nothing is removed on that chance.
        is_harmless = is_inside and segment == _MARK and bool(before) and not is_absent
        before = name
        if index == 0:
            # An expression may begin the path with `/`, `./` or `~/`, but not by giving nothing.
            if (not name and marks > 1) or (name == "~" and segment.startswith(f"~{_MARK}")):
                yield ""
            elif name == ".." and marks:
                yield name
        elif (is_inside or marks) and name in ("", ".", "..") and not is_harmless:
            yield name
        if marks % 2:  # An expression's value starts or ends in this segment.
            is_inside = not is_inside


def shell_syntax(path: str, shown: str, place: Place, *, is_absent: bool) -> Diagnostic | None:
    """Refuse what only a shell would expand."""
    if variable := _VARIABLE.search(path):
        is_home = variable[0] in ("$HOME", "${HOME}")
        way = "start the path with '~/'" if is_home else "write a parameter, as {{ params.NAME }}"
        what = "$HOME" if is_home else "the variable"
        message = f"{what} in '{shown}' would stay as it is, since no shell reads a path"
        return Diagnostic(message, place, f"{way}; {_AS_IT_STANDS}")
    if "~" in path.split("/")[1:]:
        message = f"'~' in '{shown}' is a home directory only at the start of a path"
        return Diagnostic(message, place, f"start the path with '~/'; {_AS_IT_STANDS}")
    if is_absent and _GLOB.search(path):
        pattern = "PATTERN" if re.search(r"[^\w~/.*?\[\]-]", shown) else shown
        message = f"'{shown}' is a pattern, and 'absent' removes only the one path that it names"
        way = f"list each path, or use a task with 'run: rm -rf -- {pattern}'"
        return Diagnostic(message, place, f"{way}; {_AS_IT_STANDS}")
    return None


def too_wide_to_purge(path: str, place: Place) -> Diagnostic | None:
    """Refuse to purge a directory that is the system's, a home, or the whole work directory."""
    whole = re.sub("^/+", "/", posixpath.normpath(path))
    if not is_shared(whole):
        return None
    message = f"'purge' would remove all else in '{whole}', which many programs share"
    return Diagnostic(message, place, "give it to a directory that only this stack fills")
