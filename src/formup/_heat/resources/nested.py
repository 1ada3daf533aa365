"""A resource whose type is a template."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from formup._heat.environment import Setting
from formup._heat.evaluation import CompileContext, Evaluation
from formup._heat.language.properties import Property
from formup._heat.registry import EntryPath
from formup._heat.resources.base import Children, ResourceDefinition
from formup._heat.resources.parent import ParentResource
from formup._heat.stack import HeatStack
from formup._model.errors import InputError

_ID = "OS::stack_id"


class NestedStack(ParentResource):
    """A resource that holds a stack. Its properties are parameters, and its attributes outputs."""

    def __init__(
        self, definition: ResourceDefinition, context: CompileContext, file: Path, entry: EntryPath
    ) -> None:
        """`entry` is where the registry names the file, if it does."""
        super().__init__(definition, context)
        self._template = context.library.template(file, definition.place("type"))
        self._owner = replace(self.as_owner(entry), file=file)
        self._stack = HeatStack(self._template, self._owner, context, self._setting)

    def validate(self, evaluation: Evaluation) -> None:
        """Check the properties against the template's parameters, and then the stack itself."""
        defaults = self.context.environment.defaults
        schema = {
            name: Property("any", required=parameter.default is None and not defaults.get(name))
            for name, parameter in self._template.parameters.items()
        }
        if not self._template.flawed:
            self.checked(schema, self.given(evaluation))
        self._stack.validate(evaluation)

    def build_children(self, evaluation: Evaluation) -> Children:
        """Return the template's resources."""
        return self._stack.children(evaluation)

    def reference(self, evaluation: Evaluation) -> Any:
        """Return the output `OS::stack_id` if the template has it, and else an ARN."""
        if _ID in self._template.outputs:
            return self._stack.output(evaluation, _ID)
        return f"arn:openstack:heat::formup:stacks/{self._owner.name}/{self._owner.id}"

    def attribute_names(self, evaluation: Evaluation) -> Collection[str]:
        """Return the names of the template's outputs."""
        return self._template.outputs

    def attribute(self, evaluation: Evaluation, name: str, path: list[Any]) -> Any:
        """Return an output or, for `resource.NAME`, what a resource inside gives."""
        if name.startswith("resource."):
            return self.member_attribute(evaluation, name, path)
        self._stack.refuse_if_flawed()
        return super().attribute(evaluation, name, path)

    def own_attribute(self, evaluation: Evaluation, name: str) -> Any:
        """Return the output of this name."""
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
