"""What all the stacks of one compilation share, and the values that are worked out in it."""

import hashlib
import uuid
from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from formup._heat.bindings import ServerBindings
from formup._heat.description import ListedResource
from formup._heat.environment import Environment
from formup._heat.files.library import FileLibrary
from formup._heat.generations import Generations
from formup._heat.language.unknown import first_unknown
from formup._heat.randoms import RandomValues
from formup._heat.secrets import SecretTracker
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import Results, is_within
from formup._model.records import Snapshot, UnreadOutputs
from formup._model.secrecy import NO_KEY
from formup._model.values import NotYetKnown, Value, as_text
from formup._model.work import Digest, Fingerprint

_STACK_ID = "stack id"  # in the stack's metadata


class ResolvedConfig(Struct, frozen=True):
    """A software config with all its properties evaluated, as a deployment finds it by its id."""

    path: str  # with its generation, if it has been renewed
    name: str
    group: str
    config: Any
    options: dict[str, Any]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]


class CompileContext:
    """What a template and all the stacks nested in it share during one compilation.

    Resources read their surroundings here, and leave what others look up: configs, handles, secrets
    and the metadata to be stored. `offline` is the evaluation in which no deployment has run.
    """

    def __init__(
        self,
        name: str,
        library: FileLibrary,
        environment: Environment,
        bindings: ServerBindings,
        snapshot: Snapshot,
        digest: Digest,
        diagnostics: Diagnostics,
        generations: Generations,
        given_id: str,
    ) -> None:
        """`given_id` is the stack's id in Heat's API, if it has come through that."""
        self.name = name
        self.generations = generations
        self.library = library
        self.environment = environment
        self.bindings = bindings
        self.snapshot = snapshot
        self.diagnostics = diagnostics
        self.secrets = SecretTracker()
        self.configs: dict[str, ResolvedConfig] = {}  # by id
        self.handles: dict[str, str] = {}  # by what get_resource gives
        self.listed: dict[str, ListedResource] = {}  # by path
        self.groups: set[str] = set()  # the paths of the resources that have members
        self.labels = snapshot.task_labels()
        self.metadata: dict[str, Any] = {}
        # What has run may depend on a stack's id, so only a new one takes the API's.
        is_new = not (snapshot.metadata or snapshot.tasks or snapshot.established_nodes)
        self._own_id: str = snapshot.metadata.get(_STACK_ID, given_id if is_new else "")
        if self._own_id:
            self.metadata[_STACK_ID] = self._own_id
        self.randoms = RandomValues(environment.random_strings, snapshot.generated)
        self.resource_count = 0
        self.constants: dict[Hashable, Any] = {}  # the values that no deployment has a part in
        self.offline = Evaluation(self, None)
        self._digest = digest
        self._latest = self.offline

    def evaluation(self, results: Results) -> "Evaluation":
        """Return the evaluation under these results. The latest is used again, with its values."""
        if self._latest.results is not results:
            self._latest = Evaluation(self, results)
        return self._latest

    def identifier(self, *words: str) -> str:
        """Return a UUID that stays the same for as long as the stack and these words do."""
        subject = "\0".join((self._own_id or self.snapshot.id, *words))
        return str(uuid.UUID(bytes=hashlib.sha256(subject.encode()).digest()[:16], version=4))

    def resource_id(self, path: str) -> str:
        """Return the id of the resource at a path, or with none that of the top stack."""
        if not path:
            return self._own_id or self.identifier()
        return self.identifier(path, *self.generations.of(path))

    def all_metadata(self) -> dict[str, Any]:
        """Return all that is to be stored for the resources that have been met so far."""
        return self.metadata | self.generations.metadata | self.bindings.metadata

    def path_pattern(self, path: str) -> str:
        """Return a resource's path, with a star in place of each name of a group's member."""
        parent, _, name = path.rpartition("/")
        if not parent:
            return path
        return f"{self.path_pattern(parent)}/{'*' if parent in self.groups else name}"

    def digest(self, data: Any, *, keyed: bool) -> str:
        """Return a digest of the data's text. A `keyed` one confirms no guess at a secret."""
        return self._digest(as_text(data).encode(errors="replace"), keyed)

    def fingerprint(self, value: Value) -> Fingerprint:
        """Return the fingerprint by which a later plan tells whether a value has changed."""
        return Fingerprint.of(value, self._digest)


class Evaluation:
    """The values under one set of results. Without any, all outputs of deployments are unknown.

    A value is asked for only after all that it depends on is done, so it can be kept. An expansion
    looks ahead of that, so in its evaluation the deployments under the path `ahead` are unknown.
    """

    def __init__(
        self, context: CompileContext, results: Results | None, ahead: str | None = None
    ) -> None:
        self._ahead = ahead
        self.context = context
        self.results = results
        self.volatile_reads = 0  # counts the values handed out that may differ under other results
        self._memo: dict[Hashable, Any] = {}

    def output(self, path: str, node: str, name: str) -> Any:
        """Return an output of a unit, or None if it has none of that name.

        Raises NotYetKnown if the unit has yet to run, or its outputs cannot be read.
        """
        self.volatile_reads += 1
        if self.results is None or (self._ahead and is_within(path, self._ahead)):
            raise NotYetKnown(f"the outputs of {path}")
        outputs = self.results.outputs(path, node)
        if isinstance(outputs, UnreadOutputs):
            raise NotYetKnown(NO_KEY.reason)
        value = (outputs or {}).get(name)
        if value:
            self.context.secrets.learn(value.secrets - {value.data})
        return value.data if value else None

    def postponed(self, unknown: NotYetKnown) -> NotYetKnown:
        """Return what stands in the data for a value that cannot be had under these results."""
        self.volatile_reads += 1
        return unknown.with_traceback(None)

    def memoized(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Compute a value once. One that cannot be had yet is returned as its NotYetKnown."""
        constants = self.context.constants
        if key in constants:
            return constants[key]
        if key not in self._memo:
            before = self.volatile_reads
            try:
                data = compute()
            except NotYetKnown as unknown:
                data = self.postponed(unknown)
            except InputError as error:
                data = error
                self.volatile_reads += 1
            is_offline_value = not (self.results or isinstance(data, InputError))
            if self.volatile_reads == before or (is_offline_value and not first_unknown(data)):
                constants[key], self.volatile_reads = data, before
                return data
            self._memo[key] = data
        self.volatile_reads += 1
        if isinstance(data := self._memo[key], InputError):
            raise InputError.of(data.diagnostics)
        return data
