"""A resource whose type is a template."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._heat.environment import Setting
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.language.properties import Property
from formup._heat.registry import RegistryMatch
from formup._heat.resources.base import Children, ResourceDefinition
from formup._heat.resources.parent import ParentResource
from formup._heat.stack import HeatStack, ResourceFactory
from formup._model.errors import InputError

_ID = "OS::stack_id"


class NestedStack(ParentResource):
    def __init__(
        self,
        definition: ResourceDefinition,
        context: CompileContext,
        match: RegistryMatch,
        make: ResourceFactory,
    ) -> None:
        super().__init__(definition, context)
        assert isinstance(match.target, Path)
        self._template = context.library.template(match.target, definition.place("type"))
        self._owner = replace(self.as_owner(match), file=match.target)
        self._stack = HeatStack(self._template, self._owner, context, self._setting, self, make)

    def validate(self, evaluation: Evaluation) -> None:
        defaults = self.context.environment.defaults
        schema = {
            name: Property("any", required=parameter.default is None and not defaults.get(name))
            for name, parameter in self._template.parameters.items()
        }
        if not self._template.flawed:
            self.checked(schema, self.given(evaluation))
        self._stack.validate(evaluation)

    def build_children(self, evaluation: Evaluation) -> Children:
        return self._stack.children(evaluation)

    def reference(self, evaluation: Evaluation) -> Any:
        if _ID in self._template.outputs:
            return self._stack.output(evaluation, _ID)
        return f"arn:openstack:heat::formup:stacks/{self._owner.name}/{self._owner.id}"

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        return self._template.outputs

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        if name.startswith("resource."):
            return self.of_member(evaluation, name, path)
        self._stack.refuse_if_flawed()
        return super().attribute(evaluation, name, path)

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        return self._stack.output(evaluation, name)

    def _setting(self, evaluation: Evaluation, name: str) -> Setting | None:
        given = self.given(evaluation)
        if name not in given:
            return None
        try:
            value = self._template.parameters[name].from_property(given[name])
        except InputError as error:
            raise self.error(str(error), error.remedy, name) from None
        return Setting(value, self.definition.place(name))
