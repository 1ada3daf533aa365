"""Compiles a cluster file that uses providers."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec.structs import replace

from formup._clusterfile.cluster import ClusterFile
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.providers.assembly import Machines, assemble, made_up, rehearsed
from formup._clusterfile.providers.machine_tasks import LoneMachineTasks
from formup._clusterfile.spec import ClusterSpec
from formup._expressions.settings import ParamExpander
from formup._inventory.nodes import remembered_machines, ssh_of
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.records import Snapshot
from formup._model.values import NotYetKnown
from formup._model.work import Digest
from formup._providers.base import ProviderCompiler, ProviderInputs
from formup._providers.registry import BUILT_IN, provider_class


class ProvidedCluster:
    """A cluster file together with the compiler of each provider that it uses."""

    def __init__(
        self,
        file: ClusterFile,
        cluster: ClusterSpec,
        stack: str,
        salt: str,
        diagnostics: Diagnostics,
    ) -> None:
        self._file = file
        self._salt = salt
        self._diagnostics = diagnostics
        self._compilers: dict[str, ProviderCompiler] = {}
        needs_records = any(t.teardown or t.protect or t.once for t in cluster.tasks.values())
        needs_records |= cluster.depends_on_nodes  # Its items show only once there are machines.
        errors = diagnostics.errors
        for name, roles in file.providers().items():
            inputs = ProviderInputs(
                stack=stack,
                section=file.fields.get(name) if name in BUILT_IN else None,
                roles=roles,
                expander=ParamExpander(cluster.params, file.expressions, diagnostics),
                diagnostics=diagnostics,
                read_tasks=functools.partial(LoneMachineTasks, file, cluster, diagnostics),
                ssh_of=functools.partial(ssh_of, file.fields),
                needs_records=needs_records,
            )
            self._compilers[name] = provider_class(name)(name).compiler(inputs)
        self._is_flawed = diagnostics.errors > errors

    def queries(self, snapshot: Snapshot) -> dict[str, Any]:
        """Return what each provider is to be asked before a plan."""
        return {name: each.query(snapshot) for name, each in self._compilers.items()}

    def blueprint(
        self,
        cluster: ClusterSpec,
        snapshot: Snapshot,
        digest: Digest,
        stand_in: Callable[[str, Collection[str]], str] | None,
    ) -> Blueprint:
        """Return the providers' resources, and the tasks for the machines that these make.

        In a rehearsal, `stand_in` gives each machine an address, and no resource is made.
        """

        def compile(machines: Machines, variables: Mapping[str, Any]) -> Blueprint:
            provided = self._with(cluster, snapshot, machines, variables)
            return compile_cluster(provided, snapshot, digest, self._diagnostics)

        plans = {name: each.plan(snapshot, digest) for name, each in self._compilers.items()}
        return rehearsed(plans, compile, stand_in) if stand_in else assemble(plans, compile)

    def as_applied(
        self, cluster: ClusterSpec, snapshot: Snapshot, digest: Digest, *, is_rehearsal: bool
    ) -> ClusterSpec:
        """Return the cluster with the machines that the state remembers, and ask no provider.

        A procedure that is only checked gets the machines that a first apply would make.
        """
        plans = {name: each.plan(Snapshot(), digest) for name, each in self._compilers.items()}
        machines = {role: new for each in plans.values() for role, new in each.machines.items()}
        if snapshot.call:
            machines = remembered_machines(snapshot.metadata)
        variables = {name: each.variables for name, each in plans.items() if each.variables}
        return self._with(
            cluster, snapshot, machines, made_up(variables) if is_rehearsal else variables
        )

    def _with(
        self,
        cluster: ClusterSpec,
        snapshot: Snapshot,
        machines: Machines,
        variables: Mapping[str, Any],
    ) -> ClusterSpec:
        inventory = self._file.inventory(self._salt, snapshot.node_labels(), machines)
        inventory.flawed |= self._is_flawed
        if cluster.depends_on_nodes:
            cluster = self._file.cluster(cluster.params, inventory, snapshot.task_labels())
        return replace(cluster, inventory=inventory, provided=variables)


def lacks_values(file: ClusterFile, cluster: ClusterSpec, stack: str, salt: str) -> bool:
    """Return whether a provider's settings read a parameter whose `command` has not been run."""
    if cluster.params.unasked:
        with contextlib.suppress(InputError):
            ProvidedCluster(file, cluster, stack, salt, Diagnostics())
    return bool(cluster.params.missed)


def without_providers(file: ClusterFile, cluster: ClusterSpec) -> ClusterSpec:
    """Return a cluster that can be checked, though nothing is known of what its providers make."""

    def unknown(results: object) -> None:
        raise NotYetKnown.unasked()

    cluster.inventory.flawed = True
    return replace(cluster, provided=dict.fromkeys(file.providers(), unknown))
