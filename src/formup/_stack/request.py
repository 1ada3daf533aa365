"""What a command asks to be planned or carried out."""

from typing import Literal, Self, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from formup._model.options import RunOptions, defaults

Verb: TypeAlias = Literal["apply", "destroy", "rollback", "adopt"]


class RunRequest(Struct, frozen=True):
    """A command with its options. Those that it does not take have their defaults."""

    command: Verb = "apply"
    options: RunOptions = field(default_factory=lambda: defaults(RunOptions))

    @property
    def is_destroy(self) -> bool:
        """Whether the plan is to end the stack, whatever its file says."""
        return self.command == "destroy"

    @property
    def is_partial(self) -> bool:
        """Whether some nodes or tasks are left out."""
        options = self.options
        return options["limit"] is not None or bool(options["without"] or options["task"])

    def with_options(self, changes: RunOptions) -> Self:
        """Return the same request with some options set anew."""
        return replace(self, options=self.options | changes)
