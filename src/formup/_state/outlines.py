"""Outlines: what is stored in the clear beside an encrypted value, for a plan without the key."""

from msgspec.structs import replace

from formup._model.kept import Kept, KeptValue
from formup._model.masking import NOT_SHOWN, Masker
from formup._model.records import Spec
from formup._model.secrecy import UNSEEN_TEXT
from formup._model.work import Job, Teardown

OUTLINE = "outline "  # An outline has the name of what it outlines, with this in front.
_SHA256 = 64  # characters
# For a spec that was stored without an outline. To take it for one with a teardown errs safely.
UNREAD_SPEC = Spec(
    {}, Teardown(Job("script", {"script": NOT_SHOWN})), (UNSEEN_TEXT,), is_unread=True
)


def of_spec(spec: Spec) -> Spec:
    """Return a spec's outline: its digests, and of each teardown as much as a plan shows."""

    def outlined(teardown: Teardown | None) -> Teardown | None:
        if teardown is None:
            return None
        job, script = teardown.job, teardown.job.args.get("script")
        args = {"script": Masker(spec.secrets).text(script)} if script else {}
        return replace(teardown, job=Job(job.hook, args, user=job.user))

    # A secret file may be stored by its plain SHA-256, which would confirm a guess.
    withheld = [n for n, d in spec.parts.items() if len(d) >= _SHA256 and spec.may_be_keyed(n)]
    return replace(
        spec,
        parts=spec.parts | dict.fromkeys(withheld, NOT_SHOWN),
        teardown=outlined(spec.teardown),
        when_replaced=outlined(spec.when_replaced),
        secrets=(UNSEEN_TEXT,),
        audit=None,
    )


def of_kept(kept: Kept) -> Kept:
    """Return the outline of kept options: the plain values, and where each secret came from."""

    def outlined(value: KeptValue) -> KeptValue:
        sources = dict.fromkeys(value.beneath, "")
        return KeptValue(None, value.source, sources, is_secret=True, is_unread=True)

    values = {name: outlined(v) if v.is_secret else v for name, v in kept.values.items()}
    return replace(kept, values=values)
