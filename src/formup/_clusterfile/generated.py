"""Completes the parameters with what the state has: generated values, and their rotations."""

import string
from collections.abc import Iterator, Mapping

from msgspec import Struct

from formup._clusterfile.params import Params
from formup._model.diagnostics import Command, Diagnostic
from formup._model.rotation import Generated
from formup._model.secrecy import UNSEEN, UNSEEN_TEXT, judged
from formup._model.values import Value

_ALPHABET = string.ascii_letters + string.digits


class ParamValues(Struct):
    """The parameters as expressions see them, by full name."""

    values: dict[str, Value]
    previous: dict[str, Value] = {}  # of those whose rotation is open
    counts: dict[str, int] = {}  # of those that have been rotated
    new: set[str] = set()  # made up just now
    retired: set[str] = set()  # secrets that nodes may still have, and print
    to_store: Generated = Generated()

    def secrets(self) -> set[str]:
        """Return all the secrets among them."""
        return self.retired.union(*(value.secrets for value in self.values.values()))


def made_up(length: int, unlike: str | None = None) -> str:
    """Return this many random letters and digits."""
    import random

    while (text := "".join(random.SystemRandom().choices(_ALPHABET, k=length))) == unlike:
        pass
    return text


def with_generated(params: Params, stored: Generated) -> ParamValues:
    """Return all values. One that is to be generated and is not `stored` is made up."""
    found = ParamValues(dict(params.values))
    # A rotation goes on under a parameter's earlier names too, for a rollback.
    values = {name: stored.values[name] for name in stored.rotations}
    rotations, previous = dict(stored.rotations), dict(stored.previous)
    for name, (length, hidden) in params.to_generate.items():
        old = params.stored_name(name, stored.values)
        values[name] = stored.values[old] if old else made_up(length)
        found.values[name] = _value(name, values[name], hidden)
        if old is None:
            found.new.add(name)
        elif rotation := stored.rotations.get(old):
            rotations[name], previous[name] = rotation, stored.previous[old]
            found.counts[name] = rotation.count
            going = _value(name, previous[name], hidden)
            found.retired |= going.secrets
            if rotation.is_open:
                found.previous[name] = going
    for name, source in params.aliases.items():
        for known in (found.values, found.previous):
            if source in known:
                known[name] = known[source]
        found.counts[name] = found.counts.get(source, 0)
        if source in found.new:
            found.new.add(name)
    found.to_store = Generated(values, rotations, previous)
    return found


def overruled_rotations(params: Params, stored: Generated) -> Iterator[Diagnostic]:
    """Yield a refusal for each given value that would silently undo a rotation."""
    for name in sorted(params.generable.keys() & params.values.keys()):
        old = params.stored_name(name, stored.values) or ""
        if not (rotation := stored.rotations.get(old)):
            continue
        remedy, place = "take it out of -P, -e and the environment", params.places[name]
        if rotation.is_open:
            message = f"parameter '{name}' is being rotated, so it cannot be given a value"
            back = Command("or, to take the rotation back", verb="rollback")
            yield Diagnostic(message, place, remedy, commands=(back,))
        elif params.values[name].data == stored.previous[old]:
            message = f"parameter '{name}' is given the value that its rotation has retired"
            yield Diagnostic(message, place, remedy)


def lineage(name: str, params: Params, stored: Mapping[str, str]) -> list[str]:
    """Return all the names under which the state has one parameter's value, and its own.

    A renamed parameter stays stored under its earlier names, and the file may have dropped its
    `was`. Nothing else links them, but values are random, so equal ones are copies of one. A copy
    that another of today's parameters goes by is that one's.
    """
    own = params.stored_name(name, stored)
    others = {params.stored_name(each, stored) for each in params.declared - {name}}
    former = (old for old in stored if own and stored[old] == stored[own] and old not in others)
    return list(dict.fromkeys([name, *filter(None, [own]), *former]))


def _value(name: str, text: str, is_secret: bool) -> Value:
    return UNSEEN if text == UNSEEN_TEXT else judged(name, text, is_secret)
