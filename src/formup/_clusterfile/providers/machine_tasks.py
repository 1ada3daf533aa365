"""Tasks for one machine that is in no role, such as the builder of an image."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from formup._clusterfile.cluster import ClusterFile
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.scope import NOTHING_YET
from formup._clusterfile.services import Service
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.tasks import TaskReader
from formup._inventory.nodes import Provided, lone_member
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.graph import Unit
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown, Value
from formup._model.work import Digest, Fingerprint
from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree, plain

_MOST_COMBINATIONS = 1 << 14


class _Sources(Fingerprint, frozen=True):
    """One fingerprint for several, each of which may have been stored as a secret or as none."""

    sources: tuple[Fingerprint, ...] = ()

    @classmethod
    def joining(cls, sources: tuple[Fingerprint, ...], digest: Digest) -> Fingerprint:
        """Return the fingerprint of all these sources, in whatever order they come."""
        own = _joined((source.digest for source in sources), digest)
        is_keyed = any(source.is_keyed for source in sources)
        return cls(own, "", is_keyed, digester=digest, sources=sources)

    def digests(self, *, keyed: bool) -> Iterator[str]:
        """Yield the digests that it may have been stored under, the likeliest first."""
        assert self.digester
        forms = {source.digest: list(source.digests(keyed=keyed)) for source in self.sources}
        # Secrets come first, since what is one now is the likeliest to have been none.
        by_secrecy = sorted(self.sources, key=lambda source: not source.is_keyed)
        open_ones = list(dict.fromkeys(s.digest for s in by_secrecy if len(forms[s.digest]) > 1))
        sizes = range(len(open_ones) + 1)
        choices = (flipped for n in sizes for flipped in itertools.combinations(open_ones, n))
        for flipped in itertools.islice(choices, _MOST_COMBINATIONS):
            chosen = (forms[s.digest][1] if s.digest in flipped else s.digest for s in self.sources)
            yield _joined(chosen, self.digester)


def _joined(digests: Iterable[str], digest: Digest) -> str:
    return digest(" ".join(sorted(digests)).encode(), False)


class LoneMachineTasks:
    """Reads and compiles the tasks that a provider runs on a machine of its own.

    They are a service of that one machine, so they are named `NAME.TASK`. `entries` are the tasks
    as the schema has read them, and `written` is their text.
    """

    def __init__(
        self,
        file: ClusterFile,
        cluster: ClusterSpec,
        diagnostics: Diagnostics,
        name: str,
        entries: list[tuple[Scalar, Fields | None]],
        written: Tree,
        user: str | None,
    ) -> None:
        self._name = name
        self._written = written
        self._user = user
        self._file = file.fields
        self._derived, params = cluster.derived, cluster.params
        # A generated value would be another in each stack, and in each plan before the first.
        given = params.declared - params.to_generate.keys()
        self._params = replace(params, declared=given, to_generate={})
        self._diagnostics = diagnostics
        self._roots = TaskReader(name, file.task_expressions(cluster), diagnostics).read(entries)
        self._tasks = {task.name: task for root in self._roots for task in root.runnable()}
        for task in (task for root in self._roots for task in root.with_members()):
            if task.once or task.teardown:
                message = "a builder is thrown away, so 'once' and 'teardown' mean nothing on it"
                diagnostics.error(message, task.place, "remove that")

    def blueprint(self, machine: Provided, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Compile the tasks as a cluster of this one machine."""
        cluster = ClusterSpec(
            self._params,
            lone_member(machine, self._name, self._file, self._user),
            {self._name: Service(Fields.of(self._written.place), ())},
            self._roots,
            self._tasks,
            {},
            derived=self._derived,
            is_lone=True,
        )
        return compile_cluster(cluster, snapshot, digest, self._diagnostics, name=self._name)

    def fingerprints(self, digest: Digest, *, but: str) -> dict[str, Fingerprint]:
        """Return all that decides what the tasks do on any machine, `but` for one task.

        Baked images are known by these, so their names and digests must not change.
        """
        text = json.dumps(plain(self._written), indent=1)
        found = {"tasks": Fingerprint(digest(text.encode(), False), text)}
        for unit in self.blueprint(Provided("builder"), Snapshot(), digest).graph.vertices:
            if not isinstance(unit, Unit) or (name := unit.key[0][len(self._name) + 1 :]) == but:
                continue
            parts: Mapping[str, object] = {"": None}
            with contextlib.suppress(NotYetKnown, InputError):
                work = unit.resolve(unit.host, NOTHING_YET)
                parts = work.fingerprints if work else {}
            known = {key: part for key, part in parts.items() if isinstance(part, Fingerprint)}
            found |= {f"{name}: {key}": part for key, part in known.items()}
            if len(known) < len(parts):
                sources = tuple(self._sources(unit.key[0], digest))
                found[f"{name}: templates and parameters"] = _Sources.joining(sources, digest)
        return found

    def _sources(self, name: str, digest: Digest) -> Iterator[Fingerprint]:
        """Yield a task's templates and parameters, in place of what hangs on facts or outputs."""
        task = self._tasks[name]
        for reference in task.references():
            if reference.place.source is not task.place.source and reference.within is None:
                yield Fingerprint(digest(reference.place.source.text.encode(), False), "")
            if reference.root == "vars":
                written = {
                    name: plain(each.tree) for name, each in self._derived.vars[None].items()
                }
                yield Fingerprint(digest(json.dumps(written).encode(), False), "")
            if reference.root == "params":
                first = reference.path[0] if reference.path else None
                for key in [first] if isinstance(first, str) else self._params.values:
                    value = self._params.values.get(key, Value.public(None))
                    yield Fingerprint.of(Value([key, value.data], "", value.secrets), digest)
