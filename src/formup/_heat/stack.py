"""One use of a template: its parameters, conditions, resources and outputs."""

import contextlib
import graphlib
from collections.abc import Callable, Iterator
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
from formup._heat.resources.base import Children, HeatResource, OwnerStack, ResourceDefinition
from formup._heat.resources.simple import NoneResource
from formup._model.diagnostics import Place, suggest
from formup._model.errors import InputError
from formup._model.secrecy import NO_KEY, UNSEEN_TEXT, judged
from formup._model.values import NotYetKnown
from formup._source.tree import Pairs

ResourceFactory = Callable[[ResourceDefinition, CompileContext], HeatResource]
_POLICIES = ("Delete", "Retain", "Snapshot")


class HeatStack:
    def __init__(
        self,
        template: ParsedTemplate,
        owner: OwnerStack,
        context: CompileContext,
        setting: Callable[[Evaluation, str], Setting | None],
        parent: HeatResource | None,
        make: ResourceFactory,
    ) -> None:
        """`setting` gives what the parent, or at the top the user, has given for a parameter."""
        self.template = template
        self.context = context
        self.parent = parent
        self._owner = owner
        self._setting = setting
        self._make = make
        self._resources: dict[str, HeatResource] = {}
        self._deciding: set[str] = set()

    def validate(self, evaluation: Evaluation) -> None:
        """Report the mistakes in all but the resources."""
        evaluator = Evaluator(self, evaluation)
        for name in self.template.parameters:
            with self._reporting():
                self.parameter(evaluation, name)
        for name, (node, place) in self.template.conditions.items():
            with self._reporting():
                if not (
                    isinstance(node, FunctionCall) or node in (Constant(True), Constant(False))
                ):
                    remedy = "write true, false or a function such as equals"
                    raise InputError(f"'{name}' is not a condition", remedy, place)
                evaluator.references(node)
        for output in self.template.outputs.values():
            with self._reporting():
                if evaluator.holds(output.condition, output.place):
                    evaluator.references(output.value, strict=False)

    def refuse_if_flawed(self) -> None:
        if self.template.flawed:
            raise NotYetKnown.mistake()

    def parameter(self, evaluation: Evaluation, name: str) -> Any:
        if name in self.template.parameters:
            return evaluation.memoized(
                (self, "parameter", name), lambda: self._settle(evaluation, name)
            )
        if name in PSEUDO:
            return (self._owner.name, self._owner.id, "formup")[PSEUDO.index(name)]
        self.refuse_if_flawed()
        raise InputError(f"there is no parameter '{name}'", suggest(name, self.template.parameters))

    def _settle(self, evaluation: Evaluation, name: str) -> Any:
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
            remedy = f"give it with -P {name}=VALUE or -e FILE, or add a default"
            raise InputError(f"parameter '{name}' has no value", remedy, parameter.place)
        value = parameter.value(
            *((setting.value, setting.place) if setting else (parameter.default, None))
        )
        if parameter.hidden and not first_unknown(value) and not isinstance(value, bool):
            self.context.secrets.add(value if value not in ({}, []) else "")
        elif not (self.context.library.is_submitted or first_unknown(value)):
            # Through Heat's API, a stack shows what it would with Heat.
            self.context.secrets.add_undeclared(judged(name, value, parameter.declared).secrets)
        return value

    def condition(self, evaluation: Evaluation, name: str) -> bool:
        """Raises NotYetKnown."""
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
        output = self.template.outputs[name]

        def compute() -> Any:
            evaluator = Evaluator(self, evaluation)
            holds = evaluator.holds(output.condition, output.place)
            return evaluator.value(output.value) if holds else None

        return evaluation.memoized((self, "output", name), compute)

    def is_enabled(self, evaluation: Evaluation, name: str) -> bool:
        declared = self.template.resources[name]
        node = declared.values.get("condition", Constant(None))
        return Evaluator(self, evaluation).holds(node, _place_of(declared, "condition"))

    def resource(self, evaluation: Evaluation, name: Any) -> HeatResource:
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
        """Raises NotYetKnown."""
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
        self,
        evaluation: Evaluation,
        declared: ResourceDeclaration,
        members: dict[str, HeatResource],
    ) -> dict[str, Place]:
        needs: dict[str, Place] = {}
        for other in declared.depends_on:
            if other.text in members:
                needs.setdefault(other.text, other.place)
            elif other.text not in self.template.resources:
                remedy = suggest(other.text, self.template.resources)
                self.context.diagnostics.error(
                    f"there is no resource '{other.text}'", other.place, remedy
                )
        for key, node in declared.values.items():
            try:
                if key != "condition":
                    needs = Evaluator(self, evaluation).references(node) | needs
            except InputError as error:
                self.context.diagnostics.add(*error.diagnostics)
        return needs

    def _create(self, declared: ResourceDeclaration) -> HeatResource:
        def section(evaluation: Evaluation, key: str) -> Any:
            def compute() -> Any:
                value = Evaluator(self, evaluation).value(declared.values[key])
                return self._policy(value, declared) if key == "deletion_policy" else value

            is_there = key in declared.values
            return evaluation.memoized((self, key, declared.name), compute) if is_there else None

        def place(key: str) -> Place:
            return _place_of(declared, key)

        definition = ResourceDefinition(
            declared.name, declared.type.text, place, section, self._owner
        )
        try:
            if "external_id" in declared.values:
                message = "formup manages no cloud, so it cannot adopt a resource"
                raise InputError(message, "give the id as a parameter", place("external_id"))
            return self._make(definition, self.context)
        except InputError as error:
            self.context.diagnostics.add(*error.diagnostics)
            return _FaultyResource(definition, self.context)

    def _policy(self, given: Any, declared: ResourceDeclaration) -> str:
        known(given)
        is_lower = self.template.version >= versions.NEWTON and given in map(str.lower, _POLICIES)
        if given not in (*_POLICIES, None) and not is_lower:
            message = f"there is no deletion_policy {brief(given)}"
            raise InputError(
                message, suggest("", _POLICIES), _place_of(declared, "deletion_policy")
            )
        return str(given or "Delete").capitalize()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except NotYetKnown:
            pass
        except InputError as error:
            self.context.diagnostics.add(*error.diagnostics)


class _FaultyResource(NoneResource):
    """Its mistake has been reported, and what reads it is not to raise an echo."""

    def reference(self, evaluation: Evaluation) -> Any:
        raise NotYetKnown.mistake()

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        raise NotYetKnown.mistake()


def _place_of(declared: ResourceDeclaration, key: str) -> Place:
    if key == "type":
        return declared.type.place
    properties = declared.tree.get("properties")
    trees = [properties] if isinstance(properties, Pairs) else []
    pair = next((tree.pairs[key] for tree in (*trees, declared.tree) if key in tree.pairs), None)
    return pair[0].place if pair else declared.place
