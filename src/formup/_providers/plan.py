"""What a provider adds to a cluster, given the latest survey."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from formup._inventory.nodes import Provided
from formup._model.blueprint import Blueprint, Shrink
from formup._model.graph import Phase, Results
from formup._model.providing import ATTRIBUTES, key_of
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown, Value
from formup._model.work import Fingerprint, Work

Digest = Callable[[bytes, bool], str]


class Resource(Struct, frozen=True):
    """Something that a provider makes, as a unit of one phase of the run."""

    name: str
    work: Work
    after: tuple[str, ...] = ()  # other resources
    layer: int = 0  # a higher one is deleted earlier
    phase: Phase = Phase.PROVISION
    waits: bool = False  # it can run only once another survey has been taken
    preparation: Blueprint | None = None  # tasks on a machine of its own, which come first


class CleanupStage(Struct, frozen=True):
    """Nodes that have to be torn down and removed before anything is made."""

    nodes: frozenset[str]
    machines: dict[str, list[Provided]]  # what the roles have until then
    resources: list[Resource]


class ProviderPlan(Struct):
    question: Any
    machines: dict[str, list[Provided]] = {}  # by role
    resources: list[Resource] = []
    # Nested maps. A leaf is data, or a function of the results.
    variables: dict[str, Any] = {}
    is_staged: bool = False  # which machines there are is known only once the resources have run
    clearing: CleanupStage | None = None
    shrinks: dict[str, Shrink] = {}  # by role


class ProviderCompiler(Protocol):
    def question(self, snapshot: Snapshot) -> Any:
        """What the provider is to be asked, as plain data."""

    def supply(self, snapshot: Snapshot, digest: Digest) -> ProviderPlan:
        """Without a survey in the snapshot, nothing exists yet."""


def stored(data: Any) -> Any:
    """As it comes back from the state, where it is compared with this."""
    return msgspec.json.decode(msgspec.json.encode(data))


def parts_of(values: Mapping[str, Any], digest: Digest) -> dict[str, Fingerprint]:
    """Each is data, a Value, or a Part already."""

    def part(given: Any) -> Fingerprint:
        return Fingerprint.of(given if isinstance(given, Value) else Value.public(given), digest)

    return {
        name: its if isinstance(its, Fingerprint) else part(its) for name, its in values.items()
    }


def attributes(provider: str, resource: str, *names: str) -> dict[str, Callable[[Results], Any]]:
    def reader(name: str) -> Callable[[Results], Any]:
        def read(results: Results) -> Any:
            outputs = results.outputs(*key_of(provider, resource)) or {}
            if ATTRIBUTES not in outputs:
                raise NotYetKnown(f"the outputs of {resource}")
            return msgspec.json.decode(outputs[ATTRIBUTES].data)[name]

        return read

    return {name: reader(name) for name in names}


def expected(role: str, count: int, data: dict[str, Any]) -> list[Provided]:
    return [Provided(f"{role}-new{number}", data=data) for number in range(1, count + 1)]
