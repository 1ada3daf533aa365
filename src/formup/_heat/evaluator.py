"""Evaluates a template's values in one stack."""

from typing import TYPE_CHECKING, Any

from formup._heat.evaluation import Evaluation
from formup._heat.language import signatures, versions
from formup._heat.language.functions import DISGUISING, FUNCTIONS, REARRANGING
from formup._heat.language.syntax import (
    Constant,
    Expression,
    FunctionCall,
    ListExpression,
    brief,
    items_of,
    subexpressions,
)
from formup._heat.language.unknown import known
from formup._heat.resources.base import follow_path
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

if TYPE_CHECKING:
    from formup._heat.stack import HeatStack


class _Omitted:
    """What `if` gives when it has no value for false. The item that holds it is dropped."""


class Evaluator:
    def __init__(self, stack: "HeatStack", evaluation: Evaluation) -> None:
        self._stack = stack
        self._evaluation = evaluation
        self._version = stack.template.version

    def value(self, node: Expression) -> Any:
        """Raises InputError. What is not known yet stands in the result."""
        data = self._value(node)
        return None if data is _Omitted else data

    def holds(self, condition: Expression, place: Place) -> bool:
        """Raises NotYetKnown."""
        try:
            return self._verdict(known(self.value(condition)))
        except InputError as error:
            if error.diagnostics[0].place:
                raise
            raise InputError(str(error), error.remedy, place) from None

    def references(self, node: Expression, *, strict: bool = True) -> dict[str, Place]:
        """Check the calls that count, and give the resources that they name.

        Unless it is `strict`, it passes over what is not known yet, and in a nested template over
        what `get_resource` names: Heat looks at that only if the value is read.
        """
        found: dict[str, Place] = {}
        pending, is_lazy = [node], self._stack.parent and not strict
        while pending:
            node = pending.pop()
            if isinstance(node, FunctionCall) and node.name == "get_resource" and is_lazy:
                continue
            try:
                pending += (
                    self._visit(node, found)
                    if isinstance(node, FunctionCall)
                    else subexpressions(node)
                )
            except NotYetKnown:
                if strict:
                    raise
        return found

    def _visit(self, call: FunctionCall, found: dict[str, Place]) -> list[Expression]:
        signatures.check(call, self._version)
        if call.name == "if":
            return self._branch(call)
        items = items_of(call.arguments) or []
        subject = items[0] if call.name == "get_attr" else call.arguments
        if call.name in ("get_attr", "get_resource") or self._is_reference(call):
            try:
                name = known(self.value(subject))
                resource = self._stack.resource(self._evaluation, name)
                if (
                    len(items) > 1
                    and isinstance(items[1], Constant)
                    and resource.ATTRIBUTES is not None
                ):
                    resource.require(str(items[1].data), [*resource.ATTRIBUTES, "show"])
            except InputError as error:
                raise call.placed(error) from None
            found[name] = call.place
        return [call.arguments]

    def _value(self, node: Expression) -> Any:
        if isinstance(node, Constant):
            return node.data
        if isinstance(node, ListExpression):
            return [data for item in node.items if (data := self._value(item)) is not _Omitted]
        if not isinstance(node, FunctionCall):
            pairs = node.pairs.items()
            return {key: data for key, item in pairs if (data := self._value(item)) is not _Omitted}
        signatures.check(node, self._version)
        try:
            return self._call(node)
        except NotYetKnown as unknown:
            self._evaluation.volatile_reads += 1
            return unknown.with_traceback(None)
        except InputError as error:
            raise node.placed(error) from None

    def _call(self, call: FunctionCall) -> Any:
        name, evaluation = call.name, self._evaluation
        if name == "if":
            branch = self._branch(call)
            return self._value(branch[0]) if branch else _Omitted
        before = evaluation.volatile_reads
        arguments = self._arguments(call)
        if evaluation.volatile_reads != before and name not in REARRANGING:
            known(arguments)
        if name not in FUNCTIONS:
            return self._look_up(call, arguments)
        secrets = evaluation.context.secrets
        try:
            result = FUNCTIONS[name](arguments, self._version)
        except InputError as error:
            if name == "yaql" and secrets.value(arguments).secrets:
                message = "the expression failed; the cause is not shown, since its data is hidden"
                raise InputError(message, error.remedy) from None
            raise
        if name in DISGUISING:
            secrets.follow(lambda data: FUNCTIONS[name](data, self._version), arguments, result)
        return result

    def _arguments(self, call: FunctionCall) -> Any:
        """An argument whose place has a meaning is not dropped by a short `if`. It is null."""
        node = call.arguments
        if isinstance(node, ListExpression) and call.name in (
            "contains",
            "equals",
            "filter",
            "list_join",
        ):
            return [self.value(item) for item in node.items]
        if call.name.startswith(("str_replace", "repeat", "yaql")) and hasattr(node, "pairs"):
            return {key: self.value(item) for key, item in node.pairs.items()}
        return self.value(node)

    def _look_up(self, call: FunctionCall, arguments: Any) -> Any:
        name, stack, evaluation = call.name, self._stack, self._evaluation
        if name == "get_resource" or self._is_reference(call):
            return stack.resource(evaluation, arguments).reference(evaluation)
        if name in ("get_param", "Ref"):
            parameter, *path = (
                arguments if isinstance(arguments, list) and arguments else [arguments]
            )
            if not isinstance(parameter, str):
                raise InputError(f"{brief(parameter)} names no parameter", "write [NAME, KEY, ...]")
            return follow_path(stack.parameter(evaluation, parameter), path, "", lenient=True)
        if name == "get_attr":
            return self._attribute(*arguments)
        if name == "get_file":
            return self._file(call, arguments)
        if name in signatures.FACADES:
            return self._facade(
                signatures.FACADES["resource_facade"][signatures.FACADES[name].index(arguments)]
            )
        if name == "not":
            return not self._verdict(arguments)
        return (all if name == "and" else any)(self._verdict(item) for item in arguments)

    def _attribute(self, name: Any = None, *path: Any) -> Any:
        evaluation = self._evaluation
        resource = self._stack.resource(evaluation, name)
        if not path:
            names = resource.attribute_names(evaluation)
            return {each: resource.attribute(evaluation, each, []) for each in names}
        attribute, *rest = path
        if self._version < versions.JUNO:
            return follow_path(resource.attribute(evaluation, str(attribute), []), rest)
        return resource.attribute(evaluation, str(attribute), rest)

    def _file(self, call: FunctionCall, name: Any) -> str:
        if not (isinstance(call.arguments, Constant) and isinstance(name, str)):
            raise InputError("a file must be named outright", "write its path")
        library = self._stack.context.library
        return library.content(
            library.locate(name, self._stack.template.path, call.place), call.place
        )

    def _facade(self, section: str) -> Any:
        if self._stack.parent is None:
            raise InputError("only a nested template has a parent", "use a parameter")
        data = self._stack.parent.definition.section(self._evaluation, section)
        return data or ("Delete" if section == "deletion_policy" else {})

    def _branch(self, call: FunctionCall) -> list[Expression]:
        condition, *values = items_of(call.arguments) or []
        return values[:1] if self.holds(condition, call.place) else values[1:]

    def _verdict(self, condition: Any) -> bool:
        if condition is None or isinstance(condition, bool):
            return condition is not False
        if not isinstance(condition, str):
            raise InputError(
                f"{brief(condition)} is not a condition", "name one, or give a boolean"
            )
        return self._stack.condition(self._evaluation, condition)

    def _is_reference(self, call: FunctionCall) -> bool:
        given = call.arguments.data if isinstance(call.arguments, Constant) else None
        return (
            call.name == "Ref"
            and isinstance(given, str)
            and given in self._stack.template.resources
        )
