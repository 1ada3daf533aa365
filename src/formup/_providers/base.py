"""What a provider is: the class to extend, what its compiler is given, and what that returns.

A plan takes three steps. The compiler puts a query, the provider answers it with a discovery of
what exists, and the compiler makes a `ProviderPlan` of that. Only the provider reaches the cloud.
"""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Struct

from formup._expressions.settings import ParamExpander
from formup._inventory.nodes import Provided
from formup._model.blueprint import Blueprint, Shrink
from formup._model.diagnostics import Diagnostics
from formup._model.graph import Phase
from formup._model.providing import Discovery, ProviderContext
from formup._model.records import Snapshot
from formup._model.values import Value
from formup._model.work import Digest, Fingerprint, Job, Node, Ssh, Work
from formup._source.shapes import Fields, Key
from formup._source.tree import Scalar, Tree


class MachineTasks(Protocol):
    """Tasks for one machine that is in no role, such as the builder of an image."""

    def blueprint(self, machine: Provided, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Compile the tasks for this machine."""

    def fingerprints(self, digest: Digest, *, but: str) -> dict[str, Fingerprint]:
        """Return all that decides what the tasks do on any machine, leaving one task out."""


class ProviderInputs(Struct, frozen=True, kw_only=True):
    """What a cluster file says to one provider, and the means to read it."""

    stack: str
    section: Tree | None  # what stands under the provider's name at the top of the file
    roles: list[tuple[Scalar, Fields]]  # those whose `nodes` have the provider's name
    expander: ParamExpander
    diagnostics: Diagnostics
    # Takes a resource's name, its tasks as they are read and as they are written, and a login user.
    read_tasks: Callable[[str, list[tuple[Scalar, Fields | None]], Tree, str | None], MachineTasks]
    ssh_of: Callable[[Fields | None], Ssh]  # a role's `ssh` over the file's, or the file's alone
    needs_records: bool  # a task has a teardown, is protected, or runs once


class ResourceUnit(Struct, frozen=True):
    """The unit that makes one of a provider's resources, with its place in the run."""

    name: str
    work: Work
    after: tuple[str, ...] = ()  # other resources
    layer: int = 0  # a higher one is deleted earlier
    phase: Phase = Phase.PROVISION
    waits: bool = False  # it can run only after another discovery
    preparation: Blueprint | None = None  # tasks on a machine of its own, which come first


class CleanupStage(Struct):
    """Nodes that have to be torn down and removed before anything is made."""

    nodes: set[str] = set()
    machines: dict[str, list[Provided]] = {}  # what the roles have until then
    resources: list[ResourceUnit] = []  # they remove the nodes


class ProviderPlan(Struct):
    """What a provider adds to a cluster, given the latest discovery."""

    query: Any  # to be stored, for commands that have no file, such as a destroy
    machines: dict[str, list[Provided]] = {}  # by role
    resources: list[ResourceUnit] = []
    # What expressions see under the provider's name: nested maps, whose leaves are data, or
    # functions of the results.
    variables: dict[str, Any] = {}
    is_staged: bool = False  # which machines there are is known only once the resources have run
    cleanup_stage: CleanupStage = msgspec.field(default_factory=CleanupStage)
    shrinks: dict[str, Shrink] = {}  # by role


class ProviderCompiler(Protocol):
    """Turns a provider's keys in one cluster file into units and machines. It is pure."""

    def query(self, snapshot: Snapshot) -> Any:
        """Return what `Provider.discover` is to be asked, as plain data."""

    def plan(self, snapshot: Snapshot, digest: Digest) -> ProviderPlan:
        """Return what is to be made. If the snapshot has no discovery, nothing exists yet."""


class Provider(abc.ABC):
    """Finds, makes and deletes the machines and other resources of one cloud.

    The methods that take a context block, may run in any thread, and raise FormupError. The rest
    must work offline, and without the cloud's client library.
    """

    # The schema of a built-in provider: at the top of a cluster file, and under a role's `nodes`.
    section_key: ClassVar[Key]
    nodes_key: ClassVar[Key]

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def compiler(self, inputs: ProviderInputs) -> ProviderCompiler:
        """Read the provider's keys. Mistakes are reported, and raised if nothing can be read."""

    @abc.abstractmethod
    def discover(self, query: Any, context: ProviderContext) -> Discovery:
        """Return what exists of a stack, and change nothing."""

    @abc.abstractmethod
    def act(self, job: Job, context: ProviderContext) -> tuple[bool, Any]:
        """Carry out a resource's job, which must be safe to repeat.

        Returns whether something has changed, and the resource's attributes.
        """

    def claim(self, query: Any, context: ProviderContext) -> None:  # noqa: B027
        """Mark all that exists under the stack's name as `context.state`'s, and change no more.

        There is nothing to mark if there are only machines, which carry their own claims.
        """

    def tidy(self, query: Any, context: ProviderContext) -> None:  # noqa: B027
        """Remove the machines that were only for the run that is ending, if there are any."""

    def withdraw(self, query: Any, node: Node, context: ProviderContext) -> None:  # noqa: B027
        """Stop all traffic to a machine that leaves, and wait until it has none.

        This comes before the machine's first teardown in a run, and must be safe to repeat.
        """

    def console(self, node: Node, context: ProviderContext) -> str:
        """Return what a machine has printed as it booted, if the cloud keeps that."""
        return ""

    def jump_hosts(self, node: Node, context: ProviderContext) -> list[Node]:
        """Return the machines of the jump host that a node's origin names, the best one first.

        Raises FormupError if there is none just now.
        """
        raise NotImplementedError


def stored(data: Any) -> Any:
    """Return data as it comes back from the state, so that the two can be compared."""
    return msgspec.json.decode(msgspec.json.encode(data))


def fingerprints_of(values: Mapping[str, Any], digest: Digest) -> dict[str, Fingerprint]:
    """Return a fingerprint for each of these, which may be data, a Value, or one already."""

    def fingerprint(given: Any) -> Fingerprint:
        if isinstance(given, Fingerprint):
            return given
        return Fingerprint.of(given if isinstance(given, Value) else Value.public(given), digest)

    return {name: fingerprint(given) for name, given in values.items()}


def expected_machines(role: str, count: int, data: dict[str, Any]) -> list[Provided]:
    """Return placeholders for the machines that a role has yet to get, so that a plan has them."""
    return [Provided(f"{role}-new{number}", data=data) for number in range(1, count + 1)]
