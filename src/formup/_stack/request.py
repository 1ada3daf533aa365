"""What a command asks to be planned or carried out."""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from formup._model.errors import InputError
from formup._model.options import DoOptions, RunOptions, declared, defaults

Verb: TypeAlias = Literal["apply", "destroy", "rollback", "adopt", "do"]


class RunRequest(Struct, frozen=True):
    """A command with its options. Those that it does not take have their defaults."""

    command: Verb = "apply"
    options: RunOptions = field(default_factory=lambda: defaults(RunOptions))
    procedure: str = ""  # of `do`, as are the next three
    resumes: bool = False
    shows_secrets: bool = False
    assumed: tuple[str, ...] = ()

    @classmethod
    def of(cls, command: Verb, given: RunOptions, removed: Iterable[str]) -> Self:
        """Return a command with these options, and consent for what a program has `removed`."""
        request = cls(command).with_options(given)
        options = request.options
        if request.is_destroy and options["task"]:
            message = f"--task {next(iter(options['task']))}: a run with --task tears nothing down"
            raise InputError(message, "take the task out of the file, and apply")
        if command == "rollback":
            return request
        return request.with_options({"remove": (*options["remove"], *removed)})

    @classmethod
    def to_do(cls, procedure: str, given: DoOptions) -> Self:
        """Return the request to call a procedure."""
        shared: Any = {name: value for name, value in given.items() if name in declared(RunOptions)}
        own = given["resume"], given["show_secrets"], tuple(given["assume"])
        return cls("do", defaults(RunOptions) | shared, procedure, *own)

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
