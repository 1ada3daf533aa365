"""Decides what a plan may show of an input that has changed, without giving a secret away."""

from msgspec import Struct

from formup._engine.decide import Change
from formup._model.masking import MASK, NOT_SHOWN, Masker
from formup._model.records import Spec
from formup._model.secrecy import evident_secrets, names_a_secret, with_evident_secrets
from formup._model.values import Value


class Difference(Struct, frozen=True):
    """The old and the new text of something that has changed, with secrets masked in both.

    A side is None where the thing does not exist.
    """

    name: str
    old: str | None
    new: str | None


def difference(change: Change, stored: str | None, spec: Spec, masker: Masker) -> Difference:
    """Return both sides if their secrets stand in the same lines, and otherwise neither.

    What is masked on one side only may be in the clear on the other: as it was before it became a
    secret, or as it is since it has stopped. `stored` and `spec` are those of the old side.
    """
    name, part = change.name, change.new
    if part is None:
        # Nothing tells any more whether it would be a secret today.
        old = stored and (NOT_SHOWN if names_a_secret(name) else _masked(stored, masker))
        return Difference(name, old, None)
    new = masker.text(part.shown)
    if stored is None:
        return Difference(name, None, new)
    old = masker.text(stored)
    if not part.digest:  # It is not known yet, and so nor whether it is secret.
        return Difference(name, _masked(old, masker), new)
    real = part.shown if part.text is None else part.text
    if NOT_SHOWN not in (old, new):
        if (old, new) == (stored, real) and not (spec.secrets or part.is_keyed):
            return Difference(name, _masked(old, masker, real), new)
        before, after = set(old.splitlines()), set(new.splitlines())
        hiding_now = after - set(real.splitlines())
        hiding_then = {line for line in before if MASK in line}
        if part.is_keyed:
            hiding_now |= {line for line in after if MASK in line}
        if hiding_now <= before and hiding_then <= after:
            return Difference(name, _masked(old, masker, new), new)
    return Difference(name, MASK, MASK)


def _masked(old: str, masker: Masker, new: str = "") -> str:
    """Mask an old text, also where it evidently has a password that is known to nothing else by
    now.
    """
    value = with_evident_secrets(Value.public(masker.text(old)), evident_secrets(new))
    return str(value.shown)
