"""Reads one of Ansible's tasks, however it is spelled: its module, arguments and keywords."""

import functools
import re
from collections.abc import Iterator

from msgspec import Struct

from formup._model.diagnostics import Place
from formup._model.values import spelled_truth
from formup._source.tree import Items, Pairs, Scalar, Tree, is_null, listed

# All that may stand in a task beside its module, but for `with_...`.
_KEYWORDS = re.compile(
    r"any_errors_fatal|args|async|become\w*|changed_when|check_mode|collections|connection|debugger"
    r"|delay|delegate_(facts|to)|diff|environment|failed_when|ignore_(errors|unreachable)|listen"
    r"|loop|loop_control|module_defaults|name|no_log|notify|poll|port|register|remote_user|retries"
    r"|run_once|tags|throttle|timeout|until|vars|when|with_.*"
)
_WORD = re.compile(r"""(?:\{\{.*?\}\}|\{%.*?%\}|"[^"]*"|'[^']*'|\S)+""", re.DOTALL)
_NAMED = re.compile(r"(\w+)=(.*)", re.DOTALL)
_CODE = re.compile(r"\{#.*?#\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
FILE_TESTS = "exists|link_exists|(is_)?(file|dir|directory|link|mount|same_file)"
_TELLING = re.compile(
    r"\b(lookup|query|q) *\(|hostvars|play_hosts|ansible_connection|play_batch"
    r"|(current|failed)_hosts|\bfileglob\b"
    rf"|\{{%[-+]? *(include|import|from|extends)\b|\bis +(not +)?[\w.]*({FILE_TESTS})\b"
)
# It counts as a word of each expression that may name a file or another host. Parsing is slow, and
# the others have nothing to find.
TELLING = "!"


class Task(Struct, frozen=True):
    """A task, with its module's arguments gathered from wherever they are written."""

    written: Pairs
    place: Place  # of the module's name
    full_name: str
    arguments: dict[str, Tree]
    words: tuple[Scalar, ...]  # those of a free-form command, or a lone file name

    @classmethod
    def read(cls, written: Pairs) -> "Task | None":
        """Return the task of a map, or None if it names no module."""
        pair = next((p for name, p in written.pairs.items() if not _KEYWORDS.fullmatch(name)), None)
        if pair is None:
            return None
        key, given = pair
        name, (arguments, words) = key.text, _arguments(given)
        if name in ("action", "local_action"):
            if isinstance(module := arguments.pop("module", None), Scalar):
                inline, words = _arguments(module)
                arguments = inline | arguments
            name = words.pop(0).text if words else ""
        arguments = _arguments(written.get("args"))[0] | arguments
        return cls(written, key.place, name, arguments, tuple(words))

    @property
    def module(self) -> str:
        """The module's name without its collection."""
        return self.full_name.rpartition(".")[2]

    def argument(self, *names: str) -> Tree | None:
        """Return the first of these arguments that is given. "" stands for the first word."""
        given = self.arguments | ({"": self.words[0]} if self.words else {})
        return next((given[name] for name in names if name in given), None)


def _arguments(given: Tree | None) -> tuple[dict[str, Tree], list[Scalar]]:
    """Return the arguments of a map or of `key=value` words, and the other words."""
    if isinstance(given, Pairs):
        return {name: value for name, (_, value) in given.pairs.items()}, []
    arguments: dict[str, Tree] = {}
    words = []
    for word in words_of(given):
        if named := _NAMED.fullmatch(word.text):
            arguments[named[1]] = Scalar(_unquoted(named[2]), word.place)
        else:
            words.append(word)
    return arguments, words


def words_of(given: Tree | None) -> list[Scalar]:
    """Split a text at the blanks that are neither in quotes nor in an expression."""
    if not isinstance(given, Scalar) or is_null(given):
        return []
    return [Scalar(_unquoted(word), given.place) for word in _WORD.findall(given.text)]


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def truth(given: Tree | None) -> bool | None:
    """Return what a flag says, or None if it is absent or only a run can tell."""
    return spelled_truth(given.text) if isinstance(given, Scalar) else None


def is_templated(text: str) -> bool:
    """Return whether a text holds an expression or a statement."""
    return "{{" in text or "{%" in text


def templates_in(tree: Tree | None) -> Iterator[Scalar]:
    """Yield the texts in a tree that Ansible evaluates."""
    return (s for s in scalars_in(tree) if is_templated(s.text) and not s.tag.startswith("!"))


@functools.lru_cache(maxsize=1 << 15)
def words_in(template: str) -> frozenset[str]:
    """Return the words in a template's expressions, which include the names of its variables."""
    code = " ".join(_CODE.findall(template))
    words = frozenset(re.findall(r"[A-Za-z_]\w*", code))
    return words | {TELLING} if _TELLING.search(code) else words


def scalars_in(tree: Tree | None) -> Iterator[Scalar]:
    """Yield every single value in a tree, at any depth."""
    if isinstance(tree, Scalar):
        yield tree
    elif isinstance(tree, Items):
        for item in tree.items:
            yield from scalars_in(item)
    elif tree:
        for _, value in tree.pairs.values():
            yield from scalars_in(value)


def maps_in(tree: Tree | None) -> list[Pairs]:
    """Return the maps in a list, such as its tasks."""
    return [item for item in listed(tree) if isinstance(item, Pairs)]


def is_playbook(tree: Tree | None) -> bool:
    """Return whether a list holds plays, as opposed to tasks."""
    keys = (key for item in maps_in(tree) for key in item.pairs) if isinstance(tree, Items) else ()
    return any(key.rpartition(".")[2] in ("hosts", "import_playbook") for key in keys)
