"""Parameters' values that stay as they were given, when a later command leaves them out."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from formup._model.diagnostics import Command, Diagnostic, Place
from formup._model.errors import InputError
from formup._model.secrecy import judged
from formup._model.values import as_text

# Where a value may come from. A file is "-e PATH", with the path from the cluster file's folder,
# and a variable is "$NAME".
ASSIGNED = "-P"
PIPED = "-e"
UNKNOWN = "?"  # it was given, and the state does not say how
OF_THE_FILE = "its default"
_WEAKEST_FIRST = (OF_THE_FILE, UNKNOWN, "$", PIPED, ASSIGNED)
_NOTHING = ""  # the digest for a file that did not have the key


class KeptValue(Struct, frozen=True, omit_defaults=True):
    """A value that an apply was given. It is stored, and encrypted if it is secret."""

    data: Any
    source: str
    beneath: dict[str, str]  # the sources that it won over, with a digest of what each gave
    is_secret: bool = False
    is_unread: bool = False  # it stands for an encrypted one, of which only the source is known


class Kept(Struct, frozen=True, omit_defaults=True):
    """All that a stack keeps of the options that it was applied with. It is stored."""

    values: dict[str, KeptValue] = {}
    # By option. Paths are from the cluster file's folder, and an empty one stands for a pipe.
    files: dict[str, list[str]] = {}
    declared: tuple[str, ...] = ()  # the parameters that the file had, if any value is kept
    retired: tuple[str, ...] = ()  # generated parameters that have left, and are known to have
    is_unread: bool = False  # all is encrypted, so any parameter may have a kept value


class Offer(Struct, frozen=True):
    """The value that one source, such as `-P` or a file, has for a parameter."""

    source: str
    data: Any

    @property
    def digest(self) -> str:
        """A short hash of the value, by which a later change in that source is noticed."""
        text = self.data if isinstance(self.data, str) else json.dumps(self.data, sort_keys=True)
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def predecessor(
    name: str, stored: Mapping[str, object], declared: Mapping[str, Sequence[str]]
) -> str | None:
    """Return the stored parameter that this one continues, if there is one.

    It may have been renamed, or moved into or out of a service. `declared` has today's parameters,
    each with its earlier names.
    """
    last = name.rpartition(".")[2]
    alike = [old for old in stored if old not in declared and old.rpartition(".")[2] == last]
    agree = all(stored[old] == stored[alike[0]] for old in alike)
    names = (name, *declared.get(name, ()), *(alike if agree else ()))
    return next((old for old in names if old in stored), None)


class KeptResolver:
    """Decides for each parameter whether its kept value holds, and collects those to keep next."""

    def __init__(self, earlier: Kept, reset: Collection[str], files: Sequence[str] = ()) -> None:
        """`files` are the sources that stand for this command's files. The last one wins."""
        self._earlier = earlier
        self._reset = reset
        self._files = files
        self._unclaimed = set(earlier.values)
        self._superseded: dict[str, KeptValue] = {}
        self._fresh: dict[str, Offer] = {}  # the defaults of new parameters that nothing sets
        self.declared: Mapping[str, Sequence[str]] = {}  # as for `predecessor`
        self.values: dict[str, KeptValue] = {}
        self.held: list[str] = []  # they have their value only because it is kept

    def kept(
        self, name: str, offers: Sequence[Offer], place: Place | None, secret: bool | None
    ) -> KeptValue | None:
        """Return a parameter's kept value if that wins over the offers, or else None.

        The offers come strongest first, and end with the file's default. `secret` is what the file
        declares today. Raises InputError if it cannot be told which of the two is meant.
        """
        if self._earlier.is_unread and len(offers) == 1 and name not in self._reset:
            return KeptValue(None, UNKNOWN, {}, is_unread=True)
        old = predecessor(name, self._earlier.values, self.declared)
        if old is None:
            if len(offers) == 1 and name not in self._earlier.declared:
                self._fresh[name] = offers[0]
            return None
        self._unclaimed.discard(old)
        kept, best = _judged(name, self._earlier.values[old], secret), offers[0]
        is_given = any(offer.source == kept.source for offer in offers)
        is_deleted = kept.source in self._files and kept.source != PIPED
        if name in self._reset or old in self._reset or (is_deleted and not is_given):
            return None
        is_weaker = best.source in kept.beneath or _strength(best.source) < _strength(kept.source)
        if is_given or not is_weaker:
            self._superseded[name] = kept
            return None
        is_as_before = kept.is_unread or best.digest == kept.beneath.get(best.source)
        # A value that was given though it was the default is meant to outlast that default.
        is_pinned = is_as_before and best.source == OF_THE_FILE
        if best.digest == Offer("", kept.data).digest and not (is_pinned or kept.is_unread):
            return None
        if not is_as_before:
            message = f"parameter '{name}' is kept{_shown(kept)}, and {_change(best, kept)}"
            raise _undecided(message, name, name, kept, place)
        self.values[name] = kept
        self.held.append(name)
        return kept

    def keep(self, name: str, data: Any, offers: Sequence[Offer]) -> None:
        """Keep the value that the first of the offers has given, unless that is the default."""
        if len(offers) == 1:
            return
        source, files = offers[0].source, self._files
        beneath: dict[str, str] = {}
        # A source that is left out now is still known to be weaker when it comes back.
        if old := self._superseded.get(name):
            beneath = dict(old.beneath) if old.source == source else {}
            earlier = old.beneath | {old.source: Offer("", old.data).digest}
            beneath |= {s: d for s, d in earlier.items() if _strength(s) < _strength(source)}
        if source in files:
            beneath = {other: digest for other, digest in beneath.items() if other not in files}
            beneath |= dict.fromkeys(files[: files.index(source)], _NOTHING)
        beneath |= {offer.source: offer.digest for offer in offers[1:]}
        self.values[name] = KeptValue(data, source, beneath)

    def exempt(self, name: str) -> None:
        """Note that a parameter is never kept, so that its old value is not taken for another's."""
        self._unclaimed.discard(name)

    def refuse_renamed(self) -> None:
        """Raise InputError if a kept value's parameter seems to be there under a new name."""
        for old in sorted(self._unclaimed - {*self.declared, *self._reset}):
            kept = _judged(old, self._earlier.values[old], None)
            for name, offer in self._fresh.items():
                if offer.digest == kept.beneath.get(OF_THE_FILE):
                    message = f"parameter '{old}' is kept{_shown(kept)}, and may be '{name}' now"
                    remedy = f"if it is, give it 'was: {old}'"
                    raise _undecided(message, name, old, kept, None, remedy)

    def result(self, secret: Collection[str]) -> Kept:
        """Return all that is to be kept next. `secret` names the parameters to encrypt."""
        values = {name: replace(v, is_secret=name in secret) for name, v in self.values.items()}
        return Kept(values, declared=tuple(sorted(self.declared)) if values else ())


def kept_as_given(values: Mapping[str, Any], defaults: Mapping[str, Offer]) -> dict[str, KeptValue]:
    """Return as kept the values that were not their defaults, and so must have been given."""
    return {
        name: KeptValue(data, UNKNOWN, {OF_THE_FILE: defaults[name].digest})
        for name, data in values.items()
        if name in defaults and Offer("", data).digest != defaults[name].digest
    }


def _judged(name: str, kept: KeptValue, secret: bool | None) -> KeptValue:
    """Return a kept value, marked as secret if it has become one since it was kept."""
    return replace(kept, is_secret=kept.is_secret or bool(judged(name, kept.data, secret).secrets))


def _strength(source: str) -> int:
    return next(rank for rank, kind in enumerate(_WEAKEST_FIRST) if source.startswith(kind))


def _change(offer: Offer, kept: KeptValue) -> str:
    """Say in words what has changed in a source that the kept value had won over."""
    if offer.source == OF_THE_FILE:
        return "its default has changed since"
    if kept.beneath.get(offer.source):
        return f"its value in {offer.source} has changed since"
    return f"{offer.source} has come to give another value"


def _shown(kept: KeptValue) -> str:
    return "" if kept.is_secret else f" as '{as_text(kept.data)[:60]}'"


def _undecided(
    message: str,
    name: str,
    stored: str,
    kept: KeptValue,
    place: Place | None,
    remedy: str = "give it again, or reset it",
) -> InputError:
    """Return the refusal to choose between a kept value and another, with both ways on."""
    again = Command("to go on with the kept value", ("-P", f"{name}={as_text(kept.data)}"))
    reset = Command("to forget the kept value", ("--reset", stored))
    commands = (reset,) if kept.is_secret else (again, reset)
    return InputError.of([Diagnostic(message, place, remedy, commands=commands)])
