"""Gives a unit its node's pillar, asks for the facts that this takes, and words the refusals."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from formup._actions.base import ActionContext, WorkBuilder
from formup._actions.facts import FactReader
from formup._actions.salt.functions import NeedsMaster
from formup._actions.salt.masterless import needs_master
from formup._actions.salt.minion import Minion, Undecided
from formup._actions.salt.pillar import NotShared, Pillar
from formup._actions.salt.roots import Roots
from formup._model.diagnostics import Diagnostic, suggest
from formup._model.errors import InputError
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
    """The pillar of one task."""

    def __init__(
        self, roots: Roots, config: Mapping[str, Any], fields: Fields, context: ActionContext
    ) -> None:
        self._context = context
        self._facts = FactReader(context)
        for glob in fields.get("shared", ()):
            if not fnmatch.filter(roots.files, glob.text):
                message = f"the pillar has no file '{glob.text}'"
                context.diagnostics.error(message, glob.place, suggest(glob.text, roots.files))
        self._pillar = Pillar(roots, config, texts(fields.get("shared", ())), is_strict=True)
        # A stored definition cannot be given `shared`, and must still be one to go back to.
        self._fallback = None
        if context.expressions.folder.is_mirrored:
            self._fallback = Pillar(roots, config, ["*"], is_strict=False)

    def arguments(self, minion: Minion, builder: WorkBuilder) -> dict[str, Any]:
        """Return the pillar's files for the hook, with the grains that were taken from facts."""
        pillar, given, asked = self._pillar, minion.grains, set[str]()

        def can_learn(grain: str) -> bool:
            return grain in _FACTS and grain not in asked

        while True:
            try:
                files = pillar.files_for(minion, can_learn)
            except InputError as error:
                builder.refuse(*error.diagnostics)
                return {}
            except Undecided as undecided:
                if can_learn(grain := undecided.grain):
                    asked.add(grain)
                    fact = self._facts.read(_FACTS[grain], builder, "its pillar")
                    if fact is None:
                        return {}
                    minion = _knowing(minion, grain, fact)
                elif self._fallback and pillar is not self._fallback:
                    message = "some nodes may get another's pillar, as they did at the time"
                    self._context.diagnostics.warn(message, undecided.place, "apply to end that")
                    pillar = self._fallback
                else:
                    builder.refuse(_refusal(undecided))
                    return {}
            else:
                assumed = {name: each for name, each in minion.grains.items() if name not in given}
                return {"pillar_files": files, "assumed_grains": assumed}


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
