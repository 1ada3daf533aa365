"""Finds the secrets in files of settings that formup ships or quotes, and does not itself load."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from formup._model import secrecy
from formup._model.diagnostics import Diagnostics, Place, Source
from formup._model.errors import InputError
from formup._model.work import FileEntry
from formup._source.document import parse
from formup._source.tree import plain, typed

# How a value begins that only refers to another.
_REFERENCES = ("{{", "{%", "%{", "$")
_ENV_FILE = re.compile(r".*\.env|\.env\.(?!example|sample|template|dist).*")
_SETTINGS_FILE = re.compile(r".*\.(conf|cfg|cnf|ini|ya?ml|json|toml|properties|xml|service)")
_DECLARED = re.compile(r"\b(secret|hidden): *[Tt]rue")


class ShippedSecrets:
    """Finds the secrets in a tool's own YAML files, such as a pillar, to mask them in logs."""

    def __init__(self, entries: Iterable[FileEntry]) -> None:
        self._texts = [entry.data.decode(errors="replace") for entry in entries if entry.data]
        self._found: frozenset[str] | None = None
        self.are_likely = any(map(secrecy.may_hold_secret, self._texts))

    def under(self, declared: Mapping[str, bool]) -> frozenset[str]:
        """Return the secrets, given what `secret_data` declares.

        That is the same for all nodes, so they are searched for only once.
        """
        if self._found is None:
            likely = (t for t in self._texts if declared or secrecy.may_hold_secret(t))
            values = (secrecy.judged_map(each, declared) for t in likely for each in _readings(t))
            texts = (text for value in values for text in value.secrets)
            self._found = frozenset(text for text in texts if not text.startswith(_REFERENCES))
        return self._found


def passwords_in(name: str, content: bytes, *, is_named: bool) -> tuple[str, ...]:
    """Return the passwords in a file that is shipped as it is.

    A file that `is_named` by itself is always read. In a tree only files of settings are, since
    programs and manuals are full of examples.
    """
    is_env = bool(_ENV_FILE.fullmatch(name))
    if not (is_named or is_env or _SETTINGS_FILE.fullmatch(name)) or b"\0" in content:
        return ()
    text = content.decode(errors="replace")
    found = set(secrecy.evident_secrets(text))
    for values in _lines(text) if is_env else ():
        found |= secrecy.judged_map(values, {}).secrets
    return tuple(sorted(each for each in found if not each.startswith(_REFERENCES)))


def _readings(text: str) -> Iterator[dict[str, object]]:
    """Yield a file's settings as maps. A template is often no YAML, and is read line by line."""
    with contextlib.suppress(InputError):
        diagnostics = Diagnostics()
        data = plain(parse(Source("", text), diagnostics))
        if isinstance(data, dict) and not diagnostics.errors:
            yield data
            return
    yield from _lines(text)


def _lines(text: str) -> Iterator[dict[str, object]]:
    for name, rest in secrecy.settings_in(text):
        yield {name: typed(rest.partition(" #")[0].strip("\"' "))}


def may_show_secret(place: Place) -> bool:
    """Return whether a line looks as if it had a secret. It serves where a file fails to load."""
    lines = place.source.text.split("\n")[: place.line]
    above = "\n".join(lines)
    if secrecy.evident_secrets(lines[-1]) or above.count("-----BEGIN") > above.count("-----END"):
        return True
    if _sets_secret(lines[-1]):
        return True
    # The value may stand below its name: as a default, in a list, or in a block of text.
    own, indent = dict(secrecy.settings_in(lines[-1])), _indent(lines[-1])
    parent = next((line for line in lines[::-1] if line.strip() and _indent(line) < indent), "")
    is_below = any(secrecy.names_a_secret(name) for name, _ in secrecy.settings_in(parent))
    if "default" not in own:
        return is_below and not own
    return is_below or any(map(_DECLARED.search, _neighbours(place, indent)))


def _neighbours(place: Place, indent: int) -> Iterator[str]:
    """Yield a line, and the other lines of the map that it is in."""
    lines = place.source.text.split("\n")
    yield lines[place.line - 1]
    if "{" not in lines[place.line - 1].partition("default")[0]:
        for side in (lines[: place.line - 1][::-1], lines[place.line :]):
            yield from itertools.takewhile(lambda line: _indent(line) >= indent, side)


def _sets_secret(line: str) -> bool:
    for name, rest in secrecy.settings_in(line):
        value = rest.lstrip("\"'")
        # A declaration shows a secret only by its default.
        is_value = not value.startswith(("true", "false", "{")) or "default" in line
        is_spelled_out = value and not value.startswith(_REFERENCES)
        if secrecy.names_a_secret(name) and is_value and is_spelled_out:
            return True
    return False


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
