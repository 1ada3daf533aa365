"""Gives a unit its node's pillar, asks for the facts that this takes, and words the refusals."""

import fnmatch
import functools
import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.facts import FactReader
from formup._actions.salt.functions import NeedsMaster
from formup._actions.salt.masterless import needs_master
from formup._actions.salt.minion import Minion, Undecided
from formup._actions.salt.pillar import NotShared, Part, Pillar
from formup._actions.salt.roots import Roots
from formup._actions.tool import has_had_everything
from formup._model.diagnostics import Diagnostic, suggest
from formup._model.errors import InputError
from formup._model.values import Value
from formup._model.work import Digest, FileBundle, Fingerprint
from formup._source.bundles import content_of
from formup._source.settings import ShippedSecrets
from formup._source.shapes import Fields
from formup._source.tree import texts

# The grains that formup's facts tell, each with its fact. Most have the same name.
_FACTS = {
    **{name: name for name in ("os", "os_family", "osrelease", "oscodename", "cpuarch", "kernel")},
    **{name: name for name in ("kernelrelease", "num_cpus", "host", "fqdn", "ipv4", "ipv6")},
    "osmajorrelease": "osrelease",
    "domain": "fqdn",
}
# Salt counts these among a node's addresses, and the facts do not.
_LOOPBACK = {"ipv4": "127.0.0.1", "ipv6": "::1"}


class OwnPillar:
    """The pillar of one task. `bundles` are its roots, by the names of their fingerprints."""

    def __init__(
        self,
        bundles: Mapping[str, FileBundle],
        config: Mapping[str, Any],
        fields: Fields,
        context: ActionContext,
    ) -> None:
        roots, shared = Roots(bundles.values()), fields.get("shared", ())
        self._bundles = bundles
        self._name = next(iter(bundles), "")  # of the fingerprint of a node's part
        self._context = context
        self._facts = FactReader(context)
        for glob in shared:
            if not fnmatch.filter(roots.files, glob.text):
                message = f"the pillar has no file '{glob.text}'"
                context.diagnostics.error(message, glob.place, suggest(glob.text, roots.files))
        self._pillar = Pillar(roots, config, texts(shared), is_strict=True)
        self._whole = functools.cache(lambda: Pillar(roots, config, ["*"], is_strict=False))
        self._secrets = {
            path: ShippedSecrets([replace(entry, data=content_of(entry))])
            for path, entry in roots.files.items()
        }
        context.expressions.folder.has_secrets |= any(s.are_likely for s in self._secrets.values())

    def arguments(self, minion: Minion, builder: WorkBuilder) -> dict[str, Any]:
        """Return the node's files for the hook, with the grains that were taken from facts."""
        if not (self._bundles and (found := self._part(minion, builder))):
            return {}
        part, known = found
        declared = builder.member.secrecy
        secrets = frozenset().union(*(self._secrets[path].under(declared) for path in part.sources))
        builder.add_secrets(secrets)
        builder.add_fingerprints({self._name: _fingerprint(part, secrets, builder.digest)})
        for name, bundle in self._bundles.items():
            builder.add_former(name, bundle)
        assumed = {name: each for name, each in known.grains.items() if name not in minion.grains}
        return {"pillar_files": part.files, "assumed_grains": assumed}

    def _part(self, minion: Minion, builder: WorkBuilder) -> tuple[Part, Minion] | None:
        """Return a minion's part, and the minion with the grains that had to be learnt for it.

        Return None after a refusal, or while a fact has yet to be gathered.
        """
        pillar, asked = self._pillar, set[str]()

        def can_learn(grain: str) -> bool:
            return grain in _FACTS and grain not in asked

        while True:
            try:
                return pillar.part_of(minion, can_learn), minion
            except InputError as error:
                builder.refuse(*error.diagnostics)
                return None
            except Undecided as undecided:
                if can_learn(grain := undecided.grain):
                    asked.add(grain)
                    fact = self._facts.read(_FACTS[grain], builder, self._name)
                    if fact is None:
                        return None
                    minion = _knowing(minion, grain, fact)
                elif pillar is self._pillar and has_had_everything(self._context, builder):
                    message = "some nodes may get another's pillar, as they did at the time"
                    self._context.diagnostics.warn(message, undecided.place, "apply to end that")
                    pillar = self._whole()
                else:
                    builder.refuse(_refusal(undecided))
                    return None


def _fingerprint(part: Part, secrets: frozenset[str], digest: Digest) -> Fingerprint:
    """Return the fingerprint of a node's part, which shows a line for each file and no text."""
    files = sorted(part.files.items())
    lines = (f"{path} {digest(text.encode(), bool(secrets))[:12]}\n" for path, text in files)
    whole = Fingerprint.of(Value(json.dumps(files), "", secrets), digest)
    return replace(whole, shown="".join(lines))


def _knowing(minion: Minion, grain: str, fact: Any) -> Minion:
    """Return a minion with the grain that a fact stands for."""
    if grain in _LOOPBACK:
        return replace(minion, addresses=minion.addresses | {grain: [_LOOPBACK[grain], *fact]})
    if grain == "domain":
        fact = fact.partition(".")[2]
    elif grain == "osmajorrelease":
        if not (major := fact.partition(".")[0]).isdecimal():
            return minion
        fact = int(major)
    return replace(minion, grains=minion.grains | {grain: fact})


def _refusal(undecided: Undecided) -> Diagnostic:
    if isinstance(undecided, NeedsMaster):
        return needs_master("modules", undecided.cause, undecided.place)
    path = undecided.path if isinstance(undecided, NotShared) else "*"
    message = f"formup cannot tell whose pillar this is, since that depends on {undecided.cause}"
    ways = ["choose by a node's name or the grain 'roles'"]
    if undecided.grain and undecided.grain not in _LOOPBACK:
        ways.append(
            f"set the grain in the task, as `config: {{grains: {{{undecided.grain}: VALUE}}}}`"
        )
    what = "the whole pillar" if path == "*" else f"all of {path}"
    ways.append(f"if any node may have {what}, add `shared: ['{path}']` beside 'pillar'")
    return Diagnostic(message, undecided.place, "; or ".join(ways))
