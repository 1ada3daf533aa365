"""The front end for cluster files."""

import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from formup._clusterfile.cluster import ClusterFile
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.generated import overruled_rotations
from formup._clusterfile.params import ParamInputs, Params
from formup._clusterfile.spec import ClusterSpec
from formup._clusterfile.tasks import TaskSpec
from formup._inventory.nodes import Inventory, remembered_machines
from formup._model.blueprint import Blueprint, Pruning
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.kept import Offer
from formup._model.moves import Labels
from formup._model.records import Snapshot
from formup._model.values import Value
from formup._model.work import Digest
from formup._source.tree import Pairs
from formup._stack.front_ends.base import FrontEnd, FrontEndInputs, ProcedureView
from formup._stack.front_ends.procedures import params_of_call, view_of
from formup._stack.option_files import NODES

if TYPE_CHECKING:
    from formup._clusterfile.providers.compiler import ProvidedCluster


class ClusterFileFrontEnd(FrontEnd):
    """Reads a cluster file with its services, its nodes file and its parameters."""

    kept_options = (NODES,)
    _cluster: ClusterSpec  # from `load` on

    def __init__(self, document: Pairs, inputs: FrontEndInputs) -> None:
        if inputs.options.roles or inputs.options.networks:
            raise InputError("--roles and --networks are for Heat templates", "leave them out")
        self._document = document
        self._inputs = inputs
        self._options = inputs.options
        self._diagnostics = inputs.diagnostics
        self._provided: ProvidedCluster | None = None
        self._salt = ""
        self._own = Params()  # of the procedure that is asked for

    def inventory(self, salt: str, metadata: Mapping[str, Any], labels: Labels) -> Inventory:
        """Return the listed nodes, and the providers' machines that the metadata remembers."""
        inventory = self._file.inventory(salt, labels, remembered_machines(metadata))
        self._inputs.learn_secrets(inventory.secrets())
        return inventory

    def given_secrets(self) -> set[str]:
        """Return the secrets among the parameters, whatever mistakes those have."""
        return _secrets_in(self._file.params(self._given(), Diagnostics()))

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        """Return the defaults that the file and its services declare."""
        return self._file.params(ParamInputs(), Diagnostics()).defaults

    def load(self, stack: str, salt: str) -> None:
        """Read the parameters, then the nodes, the tasks and the providers' sections."""
        file, self._salt = self._file, salt
        given = replace(self._given(), run=self._inputs.commands)
        if asked := self._inputs.asked:
            params, self._own = params_of_call(file, asked, given, self._diagnostics)
        else:
            params = file.params(given, self._diagnostics)
        self._inputs.learn_secrets(_secrets_in(params) | _secrets_in(self._own))
        self._cluster = file.cluster(params, self.inventory(salt, {}, Labels()), Labels())
        if file.providers():
            from formup._clusterfile.providers import compiler

            cluster, diagnostics = self._cluster, self._diagnostics
            if compiler.lacks_values(file, cluster, stack, salt):
                self._cluster = compiler.without_providers(file, cluster)
            else:
                self._provided = compiler.ProvidedCluster(file, cluster, stack, salt, diagnostics)

    def provider_queries(self, snapshot: Snapshot) -> dict[str, Any]:
        """Return a query for each provider that the file uses."""
        return self._provided.queries(snapshot) if self._provided else {}

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Place the tasks on their nodes, between the stages of any providers."""
        self._relabel(snapshot.node_labels(), snapshot.task_labels())
        is_stored = self._inputs.stored_params is not None
        if not is_stored:
            params, reset = self._cluster.params, self._options.reset
            self._diagnostics.add(*params.possible_renamings(snapshot.generated, reset))
            self._diagnostics.add(*overruled_rotations(params, snapshot.made_up))
        else:
            snapshot = snapshot.with_made_up(snapshot.made_up.taken_back("pending", "begun"))
        if self._provided:
            stand_ins = self._options.stand_ins
            make_address = stand_ins.make_address if stand_ins else None
            blueprint = self._provided.blueprint(self._cluster, snapshot, digest, make_address)
        else:
            blueprint = compile_cluster(self._cluster, snapshot, digest, self._diagnostics)
        if not is_stored:
            return blueprint
        # To roll back is not to decide that what has run once, or a protection, should go.
        return replace(blueprint, pruning=Pruning(spares_once=True, keeps_protection=True))

    def procedures(self) -> list[ProcedureView]:
        """Return the procedures of the file and of its services."""
        return list(map(view_of, self._file.procedures.values()))

    def former_procedures(self) -> dict[str, str]:
        """Return today's name for each that a procedure has had, by its service's `was`."""
        return {old: each.name for each in self._file.procedures.values() for old in each.formers}

    def compile_procedure(self, name: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Place a procedure's tasks on the nodes. A rotation that no apply has begun is ignored."""
        self._relabel(snapshot.node_labels(), snapshot.task_labels())
        file, cluster, own = self._file, self._cluster, self._own
        procedure = file.procedures[name]
        if self._inputs.asked is None:
            own = file.params_of(procedure, ParamInputs(may_lack=True), self._diagnostics)
        if self._provided:
            is_rehearsal = self._options.stand_ins is not None
            cluster = self._provided.as_applied(
                cluster, snapshot, digest, is_rehearsal=is_rehearsal
            )
        snapshot = snapshot.with_made_up(snapshot.made_up.taken_back("pending"))
        cluster = file.with_procedure(cluster, procedure, own)
        return compile_cluster(cluster, snapshot, digest, self._diagnostics)

    def call_params(self) -> dict[str, Value]:
        """Return the procedure's own values, and the stack's given ones."""
        stack, own = self._cluster.params, self._own
        given = {name: value for name, value in stack.values.items() if name in stack.given}
        return given | own.values

    def params(self) -> Params:
        """Return the parameters of the file and of its services."""
        return self._cluster.params

    def tasks(self) -> Collection[TaskSpec]:
        """Return all tasks, with groups and services taken apart."""
        return self._cluster.tasks.values()

    def params_read_by(self, task: TaskSpec) -> Collection[str]:
        """Return those that its expressions name, also through `vars` and a service's `params`."""
        return self._cluster.derived.params_read(task.references(), task.service)

    @functools.cached_property
    def _file(self) -> ClusterFile:
        nodes, file = self._inputs.files.file(NODES), self._options.file
        return ClusterFile(self._document, file, nodes, self._inputs.folder, self._diagnostics)

    def _given(self) -> ParamInputs:
        options, inputs = self._options, self._inputs
        return ParamInputs(
            assignments=options.params,
            files=[(inputs.files.as_source(path), path) for path in options.param_files],
            env=options.env,
            settled=inputs.stored_params,
            kept=inputs.kept_values(),
            reset=options.reset,
            lacks_key=inputs.lacks_key(),
            rotated=inputs.rotated(),
        )

    def _relabel(self, nodes: Labels, tasks: Labels) -> None:
        """Read the nodes and the tasks again, but only if the state has other labels for them."""
        cluster, formers = self._cluster, self._cluster.inventory.formers.nodes
        members = cluster.inventory.members.items()
        if any(m.node.label != nodes.of(name, formers.get(name, ())) for name, m in members):
            self._cluster = replace(cluster, inventory=self._file.inventory(self._salt, nodes))
        if any(task.label != tasks.of(task.name, task.formers) for task in cluster.tasks.values()):
            self._cluster = self._file.cluster(cluster.params, self._cluster.inventory, tasks)


def _secrets_in(params: Params) -> set[str]:
    return {text for value in params.values.values() for text in value.secrets}
