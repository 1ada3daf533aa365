"""Finds expressions in text that is taken as it stands, such as scripts, defaults and `data`.

Braces there may be another tool's, so only those that read a real name of the cluster are refused.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from msgspec import Struct

from formup._model.diagnostics import Diagnostics, Place
from formup._source.tree import Pairs, Scalar, Tree, children

_BRACES = re.compile(r"\{(?:\{[-+]?|%[-+]?\s*(?:if|elif|for|set)\b)\s*([^{}]{0,400})")
# Quoted text is matched only to pass over it. Go's templates put `.` or `$` before their names.
_READ = re.compile(
    r"""(?<![\w.$])(\w+)(?:\.([\w.]+)|\[['"]([\w.-]+)['"]\]|(\()(?=['"]))|"[^"]*"|'[^']*'"""
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? *['"\\]?([A-Za-z_]\w*)""")
_FIRST_WORD = re.compile(r"(\w+)(\.?)")


class TextKind(Struct, frozen=True):
    """A sort of text that is not templated. In its remedy, `NAME` stands for what is read."""

    noun: str
    remedy: str
    is_code: bool = True


_AS_INPUT = "'inputs: {x: \"{{ NAME }}\"}'"
_IF_MEANT = "; braces that are meant go in an input too, inside {% raw %}...{% endraw %}"
_WHERE_USED = f"build the value where it is used, as in {_AS_INPUT}{_IF_MEANT}"
SCRIPT = TextKind("a script", f'pass it as {_AS_INPUT} and write "$x" in the script{_IF_MEANT}')
PUPPET = TextKind("Puppet code", f"pass it as {_AS_INPUT} and write $facts['x']{_IF_MEANT}")
PROBE = TextKind(
    "a probe", "write the value out, or read it from a file that a 'files' task writes"
)
_BOOTSTRAP = TextKind("'bootstrap'", "write the value out: it runs before any task, with no inputs")
_DEFAULT = TextKind("a parameter's default", _WHERE_USED, is_code=False)
DATA = TextKind("'data'", _WHERE_USED, is_code=False)
_SETTING = TextKind(
    "a node's setting", "write the value out, or give it in a file with --nodes", is_code=False
)

# Where such text stands in a cluster file or a service, outside of tasks.
_PATHS = {
    "data": DATA,
    "roles * data": DATA,
    "nodes * data": DATA,
    "primary probe": PROBE,
    "roles * primary probe": PROBE,
    "roles * bootstrap": _BOOTSTRAP,
    "ssh": _SETTING,
    "roles * ssh": _SETTING,
    "nodes * ssh": _SETTING,
    "nodes * address": _SETTING,
    "nodes * facts": _SETTING,
}


class Verbatim(Struct, frozen=True):
    """Text that has braces and is not templated. `locate` gives the place of one of its lines."""

    kind: TextKind
    text: str
    locate: Callable[[int], Place]


def of_text(kind: TextKind, text: str, locate: Callable[[int], Place]) -> list[Verbatim]:
    """Return a text for `check`, in a list that is empty if it has no braces."""
    return [Verbatim(kind, text, locate)] if "{{" in text or "{%" in text else []


def of_document(document: Tree) -> Iterator[Verbatim]:
    """Yield what a cluster file or a service has outside of its tasks."""
    for path, kind in _PATHS.items():
        for tree in _at(document, path.split()):
            yield from of_tree(kind, tree)
    for param in _at(document, ["params", "*"]):
        yield from of_tree(_DEFAULT, param.get("default") if isinstance(param, Pairs) else param)


def of_tree(kind: TextKind, tree: Tree | None) -> Iterator[Verbatim]:
    """Yield each text in a tree that has braces, for `check`."""
    if isinstance(tree, Scalar):
        yield from of_text(kind, tree.text, tree.line)
    elif tree:
        for child in children(tree):
            yield from of_tree(kind, child)


def _at(tree: Tree, path: list[str]) -> Iterator[Tree]:
    if not path:
        yield tree
    elif isinstance(tree, Pairs):
        for name, (_, value) in tree.pairs.items():
            if path[0] in ("*", name):
                yield from _at(value, path[1:])


def check(found: Verbatim, names: Mapping[str, Collection[str]], diagnostics: Diagnostics) -> None:
    """Refuse the first expression that reads a real name, or else warn of one that comes close.

    `names` has the variables of expressions, each with its keys.
    """
    kind, text = found.kind, found.text
    doubted: int | None = None
    for braces in _BRACES.finditer(text):
        inputs = names.get("inputs", ())
        name = _real_name(braces[1], names) or _unread_input(braces[1], text, inputs)
        if name and not (kind.is_code and _is_in_comment(text, braces.start())):
            message = f"{kind.noun} is not templated, so '{name}' would not be filled in"
            place = found.locate(text.count("\n", 0, braces.start()) + 1)
            diagnostics.error(message, place, kind.remedy.replace("NAME", name))
            return
        if doubted is None and _comes_close(braces[1], kind, names):
            doubted = braces.start()
    if doubted is not None:
        message = f"{kind.noun} is not templated, so the braces here stay as they are"
        place = found.locate(text.count("\n", 0, doubted) + 1)
        diagnostics.warn(message, place, kind.remedy.replace("NAME", "..."))


def _real_name(code: str, names: Mapping[str, Collection[str]]) -> str | None:
    for read in _READ.finditer(code):
        root, path = read[1], read[2] or read[3]
        if root == "nodes" and read[4] and root in names:
            return "nodes(...)"
        # The name of a task or a parameter may have dots in it.
        if path and any(f"{path}.".startswith(f"{key}.") for key in names.get(root, ())):
            return read[0]
    return None


def _unread_input(code: str, script: str, inputs: Collection[str]) -> str | None:
    """Return the input that braces name, unless the script reads it as a variable too.

    The braces may then be a placeholder that the script fills in.
    """
    word = _FIRST_WORD.match(code)
    if word and word[1] in inputs and not re.search(rf"\$\{{?{word[1]}\b", script):
        return f"inputs.{word[1]}"
    return None


def _comes_close(code: str, kind: TextKind, names: Mapping[str, Collection[str]]) -> bool:
    """Return whether it is a misspelt name, or a bare word that may be a placeholder for `sed`."""
    if not (word := _FIRST_WORD.match(code)):
        return False
    is_variable = word[1] in names and (bool(word[2]) or kind.is_code)
    return is_variable or word[1] in names.get("inputs", ())


def _is_in_comment(text: str, position: int) -> bool:
    """Return whether a position is in a comment of a script.

    In a here-document, a comment is one of the file that is written, and does not count.
    """
    for opening in _HERE_DOCUMENT.finditer(text, 0, position):
        if not re.search(rf"(?m)^\t*{opening[1]}$", text[opening.end() : position]):
            return False
    start = text[text.rfind("\n", 0, position) + 1 : position].lstrip()
    return start.startswith("#") and not start.startswith("#!")
