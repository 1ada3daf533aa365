"""Makes the networks of a task's containers, and removes them. It touches no others."""

import hashlib
import json

from formup._runner.context import Failure
from formup._runner.hooks.container_engine import ContainerEngine, filters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    Map = Dict[str, Any]

_SPEC = "formup.spec"  # a label: the digest of the options that a network was made with
_IN_USE = (
    "the network '%s' has to be made anew for its new settings, and the container '%s' is on it;"
    " take that one off, or give the network another 'name'"
)


class Networks:
    """One task's networks. `wanted` has the options of each, and `labels` mark the task's own."""

    def __init__(
        self, engine: ContainerEngine, wanted: "Dict[str, List[str]]", labels: "Map"
    ) -> None:
        self._engine = engine
        self._wanted = wanted
        self._labels = labels

    def missing(self) -> "List[str]":
        """Return the wanted networks that the node lacks."""
        return sorted(set(self._wanted) - set(self._names() if self._wanted else ()))

    def unwanted(self) -> "List[str]":
        """Return the task's own networks that it no longer has."""
        return sorted(set(self._names(*filters(self._labels))) - set(self._wanted))

    def outdated(self, own_containers: "Map") -> "Dict[str, List[str]]":
        """Return the task's own networks that have other options, each with its containers.

        Raises Failure if one of those is not among `own_containers`.
        """
        own = set(self._names(*filters(self._labels)) if self._wanted else ())
        found = {}
        for name in filter(self._has_other_options, sorted(own.intersection(self._wanted))):
            words = ("ps", "--all", "--format", "{{.Names}}", "--filter=network=" + name)
            lines = self._engine.command("list containers", *words).split()
            found[name] = [line.partition(",")[0] for line in lines]
            for stranger in sorted(set(found[name]) - set(own_containers)):
                raise Failure(_IN_USE % (name, stranger))
        return found

    def create(self, name: str) -> None:
        """Make a wanted network. Raises Failure."""
        labels = dict(self._labels, **{_SPEC: self._digest(name)})
        options = ["--label=%s=%s" % pair for pair in sorted(labels.items())] + self._wanted[name]
        self._engine.command("create the network " + name, "network", "create", *options, name)

    def _has_other_options(self, name: str) -> bool:
        """As in Compose, a network that does not tell what it was made with stays as it is."""
        (found,) = json.loads(self._engine.command("inspect " + name, "network", "inspect", name))
        labels = found.get("Labels") or found.get("labels") or {}
        return labels.get(_SPEC) not in (None, self._digest(name))

    def _digest(self, name: str) -> str:
        return hashlib.sha256(json.dumps(sorted(self._wanted[name])).encode()).hexdigest()[:32]

    def _names(self, *conditions: str) -> "List[str]":
        words = ("network", "ls", "--format", "{{.Name}}", *conditions)
        return self._engine.command("list networks", *words).split()
