"""Evaluates a template's values in one stack."""

from typing import Any, Protocol

from formup._heat.evaluation import Evaluation
from formup._heat.language import signatures, syntax, versions
from formup._heat.language.functions import DISGUISING, FUNCTIONS, REARRANGING
from formup._heat.language.syntax import Constant, Expression, FunctionCall, ListExpression, brief
from formup._heat.language.template import ParsedTemplate
from formup._heat.language.unknown import known
from formup._heat.mistakes import placed
from formup._heat.resources.base import HeatResource, follow_path
from formup._model.diagnostics import Place
from formup._model.errors import InputError
from formup._model.values import NotYetKnown

# In the arguments of these, each position or key has a meaning of its own.
_POSITIONAL = ("contains", "equals", "filter", "list_join")
_KEYED = ("repeat", "str_replace", "str_replace_strict", "str_replace_vstrict", "yaql")


class Scope(Protocol):
    """What the functions of a template can see of the stack that they are evaluated in."""

    template: ParsedTemplate
    parent: HeatResource | None

    def parameter(self, evaluation: Evaluation, name: str) -> Any:
        """Return a parameter's value."""

    def condition(self, evaluation: Evaluation, name: str) -> bool:
        """Return whether a named condition holds."""

    def resource(self, evaluation: Evaluation, name: Any) -> HeatResource:
        """Return the resource of this name."""


class _Omitted:
    """What `if` gives when it has no value for false. The item that holds it is dropped."""


class Evaluator:
    """Works out expressions, with the parameters, conditions and resources of one stack."""

    def __init__(self, stack: Scope, evaluation: Evaluation) -> None:
        self._stack = stack
        self._evaluation = evaluation
        self._version = stack.template.version

    def value(self, node: Expression) -> Any:
        """Return an expression's value. Raises InputError.

        Any part that is not known yet stands in the result as its NotYetKnown.
        """
        data = self._value(node)
        return None if data is _Omitted else data

    def holds(self, condition: Expression, place: Place) -> bool:
        """Return whether a condition is true.

        Raises NotYetKnown, or InputError, which is at `place` unless it has a place of its own.
        """
        try:
            return self._truth(known(self.value(condition)))
        except InputError as error:
            if error.diagnostics[0].place:
                raise
            raise placed(error, place) from None

    def references(self, node: Expression, *, strict: bool = True) -> dict[str, Place]:
        """Check the calls in an expression, and return the resources that they name, with places.

        Of an `if`, only the branch that is taken counts. Unless it is `strict`, it passes over what
        is not known yet, and in a nested template over `get_resource`: Heat looks at that only if
        the value is read.
        """
        found: dict[str, Place] = {}
        pending, is_lazy = [node], self._stack.parent and not strict
        while pending:
            node = pending.pop()
            if not isinstance(node, FunctionCall):
                pending += syntax.subexpressions(node)
                continue
            try:
                if not (is_lazy and node.name == "get_resource"):
                    pending += self._visit(node, found)
            except InputError as error:
                raise node.placed(error) from None
            except NotYetKnown:
                if strict:
                    raise
        return found

    def _visit(self, call: FunctionCall, found: dict[str, Place]) -> list[Expression]:
        """Check one call, add any resource that it names, and return what to look at next."""
        signatures.check(call, self._version)
        if call.name == "if":
            return self._branch(call)
        items = syntax.items_of(call.arguments) or []
        subject = items[0] if call.name == "get_attr" else call.arguments
        if call.name in ("get_attr", "get_resource") or self._is_reference(call):
            name = known(self.value(subject))
            resource = self._stack.resource(self._evaluation, name)
            attribute = items[1] if len(items) > 1 else None
            if isinstance(attribute, Constant) and resource.ATTRIBUTES is not None:
                resource.require(str(attribute.data), [*resource.ATTRIBUTES, "show"])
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
        try:
            signatures.check(node, self._version)
            return self._call(node)
        except NotYetKnown as unknown:
            return self._evaluation.postponed(unknown)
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
        """Return a call's arguments. Where positions or keys count, a short `if` gives null."""
        node = call.arguments
        if isinstance(node, ListExpression) and call.name in _POSITIONAL:
            return [self.value(item) for item in node.items]
        if isinstance(node, syntax.MapExpression) and call.name in _KEYED:
            return {key: self.value(item) for key, item in node.pairs.items()}
        return self.value(node)

    def _look_up(self, call: FunctionCall, arguments: Any) -> Any:
        """Return the value of a function that needs more than its arguments."""
        name, stack, evaluation = call.name, self._stack, self._evaluation
        if name == "get_resource" or self._is_reference(call):
            return stack.resource(evaluation, arguments).reference(evaluation)
        if name in ("get_param", "Ref"):
            is_path = isinstance(arguments, list) and arguments
            parameter, *path = arguments if is_path else [arguments]
            if not isinstance(parameter, str):
                raise InputError(f"{brief(parameter)} names no parameter", "write [NAME, KEY, ...]")
            return follow_path(stack.parameter(evaluation, parameter), path, "", lenient=True)
        if name == "get_attr":
            return self._attribute(*arguments)
        if name == "get_file":
            return self._file(call, arguments)
        if name in signatures.FACADES:
            return self._facade(signatures.FACADES[name][arguments])
        if name == "not":
            return not self._truth(arguments)
        return (all if name == "and" else any)(self._truth(item) for item in arguments)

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
        library = self._evaluation.context.library
        path = library.locate(name, self._stack.template.path, call.place)
        return library.content(path, call.place)

    def _facade(self, section: str) -> Any:
        if self._stack.parent is None:
            raise InputError("only a nested template has a parent", "use a parameter")
        data = self._stack.parent.section(self._evaluation, section)
        return data or ("Delete" if section == "deletion_policy" else {})

    def _branch(self, call: FunctionCall) -> list[Expression]:
        """Return the branch that an `if` takes in a list, which is empty if it has no such one."""
        condition, *values = syntax.items_of(call.arguments) or []
        return values[:1] if self.holds(condition, call.place) else values[1:]

    def _truth(self, condition: Any) -> bool:
        if condition is None or isinstance(condition, bool):
            return condition is not False
        if not isinstance(condition, str):
            message = f"{brief(condition)} is not a condition"
            raise InputError(message, "name one, or give a boolean")
        return self._stack.condition(self._evaluation, condition)

    def _is_reference(self, call: FunctionCall) -> bool:
        """Return whether a call is a `Ref` to a resource, rather than to a parameter."""
        given = call.arguments.data if isinstance(call.arguments, Constant) else None
        resources = self._stack.template.resources
        return call.name == "Ref" and isinstance(given, str) and given in resources
