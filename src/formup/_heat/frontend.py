"""Reads a template with its environments, and compiles it against the state."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from formup._heat.bindings import BindingConflict, Host, HostFactory, ServerBindings
from formup._heat.compiler import GraphBuilder, Prerequisites
from formup._heat.environment import Environment, Setting, merged
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.files.library import FileLibrary, normal
from formup._heat.files.tree import JinjaTree
from formup._heat.generations import Generations
from formup._heat.language.unknown import known
from formup._heat.mistakes import reporting
from formup._heat.outline import CompiledStack
from formup._heat.recursion import deep_recursion, refuse_if_too_deep
from formup._heat.resources.base import OwnerStack
from formup._heat.resources.catalogue import make_resource
from formup._heat.resources.deployments import REPLY
from formup._heat.stack import HeatStack
from formup._model.blueprint import Blueprint, Conventions, Pruning
from formup._model.diagnostics import Diagnostics, suggest
from formup._model.errors import InputError
from formup._model.graph import Results
from formup._model.kept import ASSIGNED, OF_THE_FILE, KeptResolver, Offer
from formup._model.pool import Pool
from formup._model.records import Snapshot
from formup._model.secrecy import UNSEEN, UNSEEN_TEXT, judged, secret
from formup._model.values import NotYetKnown, Value, as_text
from formup._model.work import Digest
from formup._source.folder import Folder


class HeatInputs(Struct, frozen=True):
    """What the user has given for a stack that is made from a template."""

    template: Path
    environments: Sequence[Path]
    assignments: Mapping[str, Any]
    tree: JinjaTree | None
    is_submitted: bool
    resolver: KeptResolver
    stack_id: str  # in Heat's API
    unhealthy: Mapping[str, int]  # the number of the mark on each resource that has one


class HeatTemplate:
    """A stack's top template with its environments and parameters, read and ready to compile."""

    @deep_recursion()
    def __init__(self, inputs: HeatInputs, folder: Folder, diagnostics: Diagnostics) -> None:
        """Read the files, and report their mistakes. Raises InputError if it cannot go on."""
        self._diagnostics = diagnostics
        self._given_id, self._unhealthy = inputs.stack_id, inputs.unhealthy
        tree, is_submitted = inputs.tree, inputs.is_submitted
        self._library = FileLibrary(folder, tree, diagnostics, is_submitted=is_submitted)
        self._template = self._library.template(normal(inputs.template), None)
        self._environment = Environment(inputs.environments, self._library, diagnostics)
        self.defaults = {name: self._default(name) for name in self._template.parameters}
        self._assignments = self._with_kept(inputs.assignments, inputs.resolver)
        self._environment.assign(self._assignments)
        self._secrets: frozenset[str] = frozenset()
        declared = self._template.parameters
        if not is_submitted:
            self._environment.take_random_strings(declared)
        for name, settings in self._environment.parameters.items():
            if name not in declared and not self._template.flawed:
                remedy = suggest(name, declared, "for a nested template, use parameter_defaults")
                place = settings[-1].place if settings else None
                diagnostics.error(f"the template has no parameter '{name}'", place, remedy)

    def _default(self, name: str) -> Offer:
        """Return what a parameter is without -P, by the environments or else by the template."""
        settings = self._environment.parameters.get(name) or self._environment.defaults.get(name)
        if not settings:
            return Offer(OF_THE_FILE, self._template.parameters[name].default)
        values = [each.value for each in settings]
        return Offer(OF_THE_FILE, values[0] if len(values) == 1 else values)

    def _with_kept(self, assignments: Mapping[str, Any], resolver: KeptResolver) -> dict[str, Any]:
        """Return the values given with -P, together with those kept from an earlier apply."""
        values, resolver.declared = dict(assignments), dict.fromkeys(self.defaults, ())
        for name, default in self.defaults.items():
            offers = [Offer(ASSIGNED, values[name]), default] if name in values else [default]
            parameter = self._template.parameters[name]
            with reporting(self._diagnostics):
                if kept := resolver.kept(name, offers, parameter.place, parameter.declared):
                    values[name] = UNSEEN_TEXT if kept.is_unread else kept.data
                else:
                    resolver.keep(name, values.get(name), offers)
        resolver.refuse_renamed()
        return values

    def assigned(self) -> dict[str, Value]:
        """Return what was given with -P, now or in an earlier apply, with its secrets marked."""
        declared = {name: each.declared for name, each in self._template.parameters.items()}
        declared |= dict.fromkeys(self._environment.random_strings, True)

        def value(name: str, data: Any) -> Value:
            if data == UNSEEN_TEXT:
                return UNSEEN
            is_known = as_text(data) in self._secrets
            return secret(data) if is_known else judged(name, data, declared.get(name))

        return {name: value(name, data) for name, data in self._assignments.items()}

    @deep_recursion()
    def blueprint(
        self,
        name: str,
        hosts: Mapping[str, Host],
        snapshot: Snapshot,
        digest: Digest,
        pool: Pool,
        make_host: HostFactory | None,
    ) -> Blueprint:
        """Compile the template against a stack's snapshot, with its servers on these hosts.

        Mistakes go to the diagnostics. There is a blueprint all the same, so that planning it can
        find the rest of them.
        """
        generations = Generations(snapshot.metadata, self._unhealthy)
        renewed = generations.renewed
        bindings = ServerBindings(name, hosts, snapshot.metadata, pool, renewed, make_host)
        while True:
            found = Diagnostics()
            context = CompileContext(
                name=name,
                library=self._library,
                environment=self._environment,
                bindings=bindings,
                snapshot=snapshot,
                digest=digest,
                diagnostics=found,
                generations=generations,
                given_id=self._given_id,
            )
            with contextlib.suppress(BindingConflict):
                blueprint = self._compile(context)
                break
            bindings.restart()
        bindings.is_final = True
        self._diagnostics.add(*found.sorted())
        context.diagnostics = Diagnostics()
        self._secrets = blueprint.secrets
        return blueprint

    def _compile(self, context: CompileContext) -> Blueprint:
        template, offline = self._template, context.offline
        identity, registry = context.resource_id(""), self._environment.registry
        owner = OwnerStack("", context.name, identity, registry, template.path, make_resource)
        stack = HeatStack(template, owner, context, self._setting)
        builder = GraphBuilder(context, offline)
        stack.validate(offline)
        outputs = {}
        try:
            builder.add_children(stack.children(offline), "", Prerequisites())
            self._check_immutables(stack)
            outputs = {name: functools.partial(_output, stack, name) for name in template.outputs}
        except NotYetKnown as unknown:
            if not (context.diagnostics.errors or self._diagnostics.errors):
                message = f"the name of a resource depends on {unknown.reason}"
                context.diagnostics.error(message, None, "name it outright, or by a parameter")
        except InputError as error:
            context.diagnostics.add(*error.diagnostics)
        graph = builder.graph()
        if not (context.diagnostics.errors or self._diagnostics.errors):
            self._check_random_strings(context)
        return Blueprint(
            graph=graph,
            nodes={name: host.node for name, host in context.bindings.hosts.items()},
            tasks=graph.tasks,
            generated=context.randoms.generated,
            outputs=outputs,
            secrets=frozenset(context.secrets.texts),
            metadata=graph.metadata,
            pruning=Pruning(follows_updates=True, handed_over=context.bindings.handed_over),
            conventions=Conventions(
                made_from=context.randoms.origins(),
                family=context.path_pattern,
                absence=lambda task, node: "it is for another server",
                has_derived_tasks=True,
                describe=functools.partial(CompiledStack, stack),
                assumed_outputs=lambda given: {REPLY: json.dumps(given)},
            ),
        )

    def _check_random_strings(self, context: CompileContext) -> None:
        found = context.randoms.is_given
        for name, text in self._environment.random_strings.items():
            if name not in found:
                message = f"'{name}' is neither a parameter nor the value of a RandomString"
                context.diagnostics.error(message, None, suggest(name, found, "leave it out"))
            elif not (text and found[name]):
                why = "its properties wait for a deployment" if text else "this value is empty"
                context.diagnostics.error(f"'{name}' cannot be given: {why}", None, "leave it out")

    def _setting(self, evaluation: Evaluation, name: str) -> Setting | None:
        return merged(self._template.parameters[name], self._environment.parameters.get(name, ()))

    def _check_immutables(self, stack: HeatStack) -> None:
        """Report an immutable parameter that has changed, and have each one's digest stored."""
        context = stack.context
        for name, parameter in self._template.parameters.items():
            if parameter.immutable and not context.snapshot.lacks_key:
                key, value = f"parameter {name}", stack.parameter(context.offline, name)
                context.metadata[key] = digest = context.digest(value, keyed=parameter.hidden)
                if context.snapshot.metadata.get(key, digest) != digest:
                    message = f"parameter '{name}' is immutable, and has changed"
                    context.diagnostics.error(message, parameter.place, "give it its earlier value")


@deep_recursion()
def _output(stack: HeatStack, name: str, results: Results) -> Value:
    context = stack.context
    data = known(stack.output(context.evaluation(results), name))
    refuse_if_too_deep(data, f"output '{name}'", stack.template.outputs[name].place)
    return context.secrets.value(data)
