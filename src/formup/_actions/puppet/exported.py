"""Finds, in the Puppet code that every node reaches, what needs PuppetDB.

What hangs on a condition or a node's name is left to the hook, which stops Puppet before it acts.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from formup._model.diagnostics import Diagnostic, Place, Source
from formup._model.work import FileEntry
from formup._runner.hooks.puppet import NEEDS_PUPPETDB, QUERIES, WITHOUT_PUPPETDB
from formup._source.bundles import content_of
from formup._source.text import shown_path

_TOKEN = re.compile(
    r"""\#[^\n]* | /\*.*?\*/ | '(?:\\.|[^'\\])*' | "(?:\\.|\$\{[^}]*\}|[^"\\])*"
    | @\(\s*"?(?P<tag>[^":/)\n]+?)"?\s*(?:[:/][^)\n]*)?\) | \$?(?:::)?\w+(?:::\w+)* | <<\| | @@ | =>
    | \n | \S""",
    re.VERBOSE | re.DOTALL,
)
_REGEX = re.compile(r"/(?:\\.|[^/\\\n])*/")
_BEFORE_A_REGEX = ("~", "node", "{", "}", ",", "(", "[", "=", "=>", "in")
_CONDITIONS = ("if", "unless", "elsif", "else", "case", "function", "plan", "?")
_TOP, _DEFAULT_NODE, _UNSURE = "", "node default", "?"

Code: TypeAlias = tuple[str, Callable[[int], Place]]  # a text, and the place of each of its lines


class _Body(Struct):
    """What a class, a defined type or the top scope does, whatever its variables are."""

    declared: list[str] = []
    mistakes: list[tuple[str, Place]] = []


def code_of(entry: FileEntry) -> Code:
    """Return a shipped manifest."""
    source = Source(shown_path(Path(entry.path)), content_of(entry).decode("utf-8-sig", "replace"))
    return source.text, source.place


def uses_of_puppetdb(
    manifests: Iterable[Code], modules: Mapping[str, FileEntry]
) -> Iterator[Diagnostic]:
    """Yield the refusals for the main manifests, and the classes and types that they declare."""
    bodies: defaultdict[str, _Body] = defaultdict(_Body)
    for code in manifests:
        _Reader(bodies, code).read()
    reached = [_TOP] if "node" in bodies else [_TOP, _DEFAULT_NODE]
    # A module may have a function of its own under such a name.
    own = {Path(p).stem for p in modules if "/functions/" in p and not p.startswith("puppetdb")}
    for name in reached:  # The list grows by what is declared.
        module, _, rest = name.partition("::")
        path = f"{module}/manifests/{rest.replace('::', '/') or 'init'}.pp"
        if name not in bodies and path in modules:
            _Reader(bodies, code_of(modules[path])).read()
        body = bodies[name]
        reached += (each for each in dict.fromkeys(body.declared) if each not in reached)
        for what, place in body.mistakes:
            if what not in own:
                yield Diagnostic(NEEDS_PUPPETDB % what, place, WITHOUT_PUPPETDB)


class _Reader:
    """Follows the braces of one file, to tell in whose body each token is."""

    def __init__(self, bodies: defaultdict[str, _Body], code: Code) -> None:
        self._bodies = bodies
        self._place = code[1]
        self._tokens = list(_tokens(code[0]))
        self._owners = [_TOP]  # for each open bracket
        self._heading: dict[int, str] = {}  # by depth, the owner of the block that comes next

    def read(self) -> None:
        """Add what the file declares to the bodies. One that does not add up is left to Puppet."""
        words = [word for word, _ in self._tokens]
        if any(words.count(a) != words.count(b) for a, b in ("{}", "()", "[]")):
            return
        for at, (word, line) in enumerate(self._tokens):
            before, after = words[at - 1] if at else "", [*words[at + 1 : at + 24], "", ""]
            depth = len(self._owners)
            if word in ("{", "(", "["):
                is_lambda = word == "{" and before == "|"
                owner = self._heading.pop(depth, None) if word == "{" else None
                self._owners.append(_UNSURE if is_lambda else owner or self._owners[-1])
            elif word in ("}", ")", "]") and depth > 1:
                self._owners.pop()
            elif after[0] != "=>" and not self._is_heading(word, after, depth):
                self._note(word, before, after, line)

    def _is_heading(self, word: str, after: list[str], depth: int) -> bool:
        if word in ("class", "define") and after[0] != "{":
            self._heading[depth] = _name(after[0])
            self._bodies.setdefault(_name(after[0]), _Body())
        elif word == "inherits":
            self._bodies[self._heading.get(depth, _UNSURE)].declared.append(_name(after[0]))
        elif word == "node" and after[:2] == ["default", "{"]:
            self._heading[depth] = _DEFAULT_NODE
        elif word == "node" or word in _CONDITIONS:
            self._heading[depth] = _UNSURE
            self._bodies.setdefault(word if word == "node" else _UNSURE, _Body())
        else:
            return False
        return True

    def _note(self, word: str, before: str, after: list[str], line: int) -> None:
        body = self._bodies[self._owners[-1]]
        if word in ("@@", "<<|"):
            what = "an exported resource" if word == "@@" else "a collector of exported resources"
            body.mistakes.append((what, self._place(line)))
        elif word in QUERIES and after[0] == "(" and before != "function":
            body.mistakes.append((word, self._place(line)))
        elif word in ("include", "contain", "require"):
            names = [each for each in after if each not in ("(", "[")]
            while names:
                body.declared.append(_name(names[0]))
                names = names[2:] if names[1:2] == [","] else []
        elif word == "class":
            body.declared.append(_name(after[1]))
        elif after[0] == "{" and after[2:3] == [":"] and before not in ("@", "@@"):
            body.declared.append(_name(word))


def _name(token: str) -> str:
    """Return the name of a class or a type, or for any other token one that nothing has."""
    name = token.strip("'\"").removeprefix("::").lower()
    return name if re.fullmatch(r"[a-z][\w:]*", name) else "-"


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    """Yield the tokens with their lines, without comments and the text of heredocs."""
    at, line, last, tags = 0, 1, "", list[str]()
    while found := _TOKEN.search(text, at):
        if found[0] == "/" and last in _BEFORE_A_REGEX:
            found = _REGEX.match(text, found.start()) or found
        word, at = found[0], found.end()
        if word[0] not in "#\n" and not word.startswith("/*"):
            yield (last := word), line
        tags += filter(None, [found.groupdict().get("tag")])
        while word == "\n" and tags:
            end = re.compile(rf"^[ \t|-]*{re.escape(tags.pop(0))}\s*?$", re.MULTILINE).search(
                text, at
            )
            at = end.end() if end else len(text)
        line += text.count("\n", found.start(), at)
