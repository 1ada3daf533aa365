"""Finds the providers that a cluster file uses."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec.structs import replace

from formup._clusterfile.cluster import ClusterFile, ClusterSpec
from formup._clusterfile.compiler import compile_cluster
from formup._clusterfile.providers.assembly import Machines, assemble, rehearsed
from formup._clusterfile.providers.preparation import Preparation
from formup._expressions.settings import ParamExpander
from formup._inventory.nodes import provided_roles
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics
from formup._model.errors import InputError
from formup._model.records import Snapshot
from formup._providers.plan import Digest, ProviderCompiler
from formup._providers.plugin_compiler import PluginSupplier
from formup._source.shapes import Fields
from formup._source.tree import Scalar, Tree


class Suppliers:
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
        roles: dict[str, list[tuple[Scalar, Fields, Tree]]] = {}
        for key, role, provider in provided_roles(file.fields):
            roles.setdefault(provider, []).append((key, role, role["nodes"][provider]))
        errors = diagnostics.errors
        settler = ParamExpander(cluster.params, file.expressions, diagnostics)
        self._suppliers: dict[str, ProviderCompiler] = {
            name: PluginSupplier(name, its, stack, settler)
            for name, its in roles.items()
            if name != "aws"
        }
        if "aws" in file.fields:
            from formup._providers.aws.compiling.supplier import AwsSupplier

            prepare = functools.partial(
                Preparation,
                file=file.fields,
                params=cluster.params,
                expressions=file.expressions,
                diagnostics=diagnostics,
            )
            needs_records = any(t.teardown or t.protect or t.once for t in cluster.tasks.values())
            self._suppliers["aws"] = AwsSupplier(
                file.fields["aws"],
                roles.get("aws", []),
                stack,
                settler,
                prepare,
                diagnostics,
                needs_records=needs_records,
            )
        elif "aws" in roles:
            remedy = "add 'aws: {region: us-east-1}' at the top of the file"
            raise InputError("nothing names a region", remedy, roles["aws"][0][0].place)
        self._is_flawed = diagnostics.errors > errors

    def questions(self, snapshot: Snapshot) -> dict[str, Any]:
        return {name: each.question(snapshot) for name, each in self._suppliers.items()}

    def blueprint(
        self,
        cluster: ClusterSpec,
        snapshot: Snapshot,
        digest: Digest,
        stand_in: Callable[[str, Collection[str]], str] | None,
    ) -> Blueprint:
        """In a rehearsal, `stand_in` gives a machine's address."""

        def compile(machines: Machines, variables: Mapping[str, Any]) -> Blueprint:
            inventory = self._file.inventory(self._salt, snapshot.node_labels(), machines)
            inventory.flawed |= self._is_flawed
            supplied = replace(cluster, inventory=inventory, provided=variables)
            return compile_cluster(supplied, snapshot, digest, self._diagnostics)

        supplies = {name: each.supply(snapshot, digest) for name, each in self._suppliers.items()}
        if stand_in:
            return rehearsed(supplies, compile, stand_in)
        return assemble(supplies, compile, snapshot)
