"""One use of a template: its parameters, conditions, resources and outputs."""

import contextlib
import functools
import graphlib
from collections.abc import Callable, Container
from typing import Any

from formup._heat.cycles import report_cycles
from formup._heat.environment import Setting, merged
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.evaluator import Evaluator
from formup._heat.language import versions
from formup._heat.language.parameters import PSEUDO
from formup._heat.language.syntax import Constant, FunctionCall, brief
from formup._heat.language.template import ParsedTemplate, ResourceDeclaration
from formup._heat.language.unknown import first_unknown, known, shallow_known
from formup._heat.mistakes import reporting
from formup._heat.resources.base import Children, HeatResource, OwnerStack, ResourceDefinition
from formup._heat.resources.simple import NoneResource
from formup._model.diagnostics import Command, Place, suggest
from formup._model.errors import InputError
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT, judged
from formup._model.values import NotYetKnown

_POLICIES = ("Delete", "Retain", "Snapshot")


class HeatStack:
    """A template with the values of its parameters: the top stack, or one that is nested.

    Everything in it is worked out when it is first read, under the evaluation that is passed.
    """

    def __init__(
        self,
        template: ParsedTemplate,
        owner: OwnerStack,
        context: CompileContext,
        setting: Callable[[Evaluation, str], Setting | None],
    ) -> None:
        """`setting` gives what the parent, or at the top the user, has given for a parameter."""
        self.template = template
        self.context = context
        self.parent = owner.parent
        self._owner = owner
        self._setting = setting
        self._resources: dict[str, HeatResource] = {}
        self._deciding: set[str] = set()

    def validate(self, evaluation: Evaluation) -> None:
        """Report the mistakes in all but the resources."""
        evaluator, diagnostics = Evaluator(self, evaluation), self.context.diagnostics
        for name in self.template.parameters:
            with reporting(diagnostics), contextlib.suppress(NotYetKnown):
                self.parameter(evaluation, name)
        for name, (node, place) in self.template.conditions.items():
            with reporting(diagnostics), contextlib.suppress(NotYetKnown):
                is_boolean = node in (Constant(True), Constant(False))
                if not (is_boolean or isinstance(node, FunctionCall)):
                    remedy = "write true, false or a function such as equals"
                    raise InputError(f"'{name}' is not a condition", remedy, place)
                evaluator.references(node)
        for output in self.template.outputs.values():
            with reporting(diagnostics), contextlib.suppress(NotYetKnown):
                if evaluator.holds(output.condition, output.place):
                    evaluator.references(output.value, strict=False)

    def refuse_if_flawed(self) -> None:
        """Raise NotYetKnown if the template has reported mistakes, so that they raise no echo."""
        if self.template.flawed:
            raise NotYetKnown.mistake()

    def parameter(self, evaluation: Evaluation, name: str) -> Any:
        """Return a parameter's value, which may be a NotYetKnown. Raises InputError."""
        if name in self.template.parameters:
            key = (self, "parameter", name)
            return evaluation.memoized(key, lambda: self._parameter_value(evaluation, name))
        if name in PSEUDO:
            return (self._owner.name, self._owner.id, "formup")[PSEUDO.index(name)]
        self.refuse_if_flawed()
        raise InputError(f"there is no parameter '{name}'", suggest(name, self.template.parameters))

    def _parameter_value(self, evaluation: Evaluation, name: str) -> Any:
        parameter = self.template.parameters[name]
        setting = self._setting(evaluation, name)
        setting = setting or merged(parameter, self.context.environment.defaults.get(name, ()))
        is_lacking = setting is None and parameter.default is None
        may_lack = self.context.snapshot.lacks_key and parameter.is_secret and not self.parent
        if (is_lacking and may_lack) or (setting and setting.value == UNSEEN_TEXT):
            raise NotYetKnown(NO_KEY.reason)
        if is_lacking:
            if self.parent:
                raise NotYetKnown.mistake()  # The parent reports the property as missing.
            message = f"parameter '{name}' has no value"
            remedy = "set it in an environment, or add a default"
            give = Command("to give it one", ("-P", f"{name}=VALUE"))
            raise InputError(message, remedy, parameter.place, commands=[give])
        setting = setting or Setting(parameter.default, None)
        value = parameter.value(setting.value, setting.place)
        if parameter.hidden and not first_unknown(value) and not isinstance(value, bool):
            self.context.secrets.add(value if value not in ({}, []) else "")
        elif not (self.context.library.is_submitted or first_unknown(value)):
            # Through Heat's API, a stack shows what it would with Heat.
            self.context.secrets.add_undeclared(judged(name, value, parameter.declared).secrets)
        return value

    def condition(self, evaluation: Evaluation, name: str) -> bool:
        """Return whether a named condition holds. Raises InputError or NotYetKnown."""
        if name not in self.template.conditions:
            remedy = suggest(name, self.template.conditions)
            raise InputError(f"there is no condition '{name}'", remedy)
        node, place = self.template.conditions[name]
        if name in self._deciding:
            raise InputError(f"condition '{name}' depends on itself", "break the loop", place)

        def decide() -> bool:
            self._deciding.add(name)
            try:
                verdict = known(Evaluator(self, evaluation).value(node))
            finally:
                self._deciding.remove(name)
            if not isinstance(verdict, bool):
                message = f"condition '{name}' gives {brief(verdict)}"
                raise InputError(message, "make it true or false, as with equals", place)
            return verdict

        return bool(shallow_known(evaluation.memoized((self, "condition", name), decide)))

    def output(self, evaluation: Evaluation, name: str) -> Any:
        """Return an output's value, or None if its condition is false. Raises InputError."""
        output = self.template.outputs[name]

        def compute() -> Any:
            evaluator = Evaluator(self, evaluation)
            holds = evaluator.holds(output.condition, output.place)
            return evaluator.value(output.value) if holds else None

        return evaluation.memoized((self, "output", name), compute)

    def is_enabled(self, evaluation: Evaluation, name: str) -> bool:
        """Return whether a resource's condition holds, as it does if it has none."""
        declared = self.template.resources[name]
        node = declared.values.get("condition", Constant(None))
        return Evaluator(self, evaluation).holds(node, declared.place_of("condition"))

    def resource(self, evaluation: Evaluation, name: Any) -> HeatResource:
        """Return the resource of this name. Raises InputError if it is missing or left out."""
        if not isinstance(name, str) or name not in self.template.resources:
            self.refuse_if_flawed()
            remedy = suggest(str(name), self.template.resources)
            raise InputError(f"there is no resource {brief(name)}", remedy)
        if not self.is_enabled(evaluation, name):
            message = f"resource '{name}' is left out by its condition"
            raise InputError(message, "put this under an 'if' with the same condition")
        if name not in self._resources:
            self._resources[name] = self._create(self.template.resources[name])
        return self._resources[name]

    def children(self, evaluation: Evaluation) -> Children:
        """Return the resources whose conditions hold, each after those that it depends on.

        Raises InputError for a cycle, and NotYetKnown if the order cannot be told yet.
        """
        self.refuse_if_flawed()
        declared = self.template.resources
        enabled = [name for name in declared if self.is_enabled(evaluation, name)]
        members = {name: self.resource(evaluation, name) for name in enabled}
        needs = {name: self._needs(evaluation, declared[name], members) for name in enabled}
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            raise report_cycles(needs, declared) from None
        return Children({name: members[name] for name in order}, needs)

    def _needs(
        self, evaluation: Evaluation, declared: ResourceDeclaration, members: Container[str]
    ) -> dict[str, Place]:
        """Return the resources that one depends on or refers to, each with where it says so."""
        diagnostics = self.context.diagnostics
        needs: dict[str, Place] = {}
        for other in declared.depends_on:
            if other.text in members:
                needs.setdefault(other.text, other.place)
            elif other.text not in self.template.resources:
                remedy = suggest(other.text, self.template.resources)
                diagnostics.error(f"there is no resource '{other.text}'", other.place, remedy)
        for key, node in declared.values.items():
            with reporting(diagnostics):
                if key != "condition":
                    needs = Evaluator(self, evaluation).references(node) | needs
        return needs

    def _section(self, declared: ResourceDeclaration, evaluation: Evaluation, key: str) -> Any:
        if key not in declared.values:
            return None
        value = Evaluator(self, evaluation).value(declared.values[key])
        return self._policy(value, declared) if key == "deletion_policy" else value

    def _create(self, declared: ResourceDeclaration) -> HeatResource:
        name, kind, place = declared.name, declared.type.text, declared.place_of
        evaluate = functools.partial(self._section, declared)
        definition = ResourceDefinition(name, kind, place, evaluate, self._owner)
        with reporting(self.context.diagnostics):
            if "external_id" in declared.values:
                message = "formup manages no cloud, so it cannot adopt a resource"
                raise InputError(message, "give the id as a parameter", place("external_id"))
            return self._owner.make_resource(definition, self.context)
        return _FaultyResource(definition, self.context)

    def _policy(self, given: Any, declared: ResourceDeclaration) -> str:
        known(given)
        is_lower = self.template.version >= versions.NEWTON and given in map(str.lower, _POLICIES)
        if given not in (*_POLICIES, None) and not is_lower:
            message = f"there is no deletion_policy {brief(given)}"
            raise InputError(message, suggest("", _POLICIES), declared.place_of("deletion_policy"))
        return str(given or "Delete").capitalize()


class _FaultyResource(NoneResource):
    """Stands in for a resource whose mistake is reported, so that its readers raise no echo."""

    def reference(self, evaluation: Evaluation) -> Any:
        """Raise NotYetKnown, for a mistake that has been reported."""
        raise NotYetKnown.mistake()

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Raise NotYetKnown, whatever the attribute."""
        raise NotYetKnown.mistake()
