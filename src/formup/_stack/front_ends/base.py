"""What a front end is given, and what it offers."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from formup._clusterfile.params import Params
from formup._clusterfile.tasks import TaskSpec
from formup._inventory.nodes import Inventory
from formup._model.blueprint import Blueprint
from formup._model.diagnostics import Diagnostics
from formup._model.kept import Kept, Offer
from formup._model.moves import Labels
from formup._model.pool import Pool
from formup._model.procedures import Call
from formup._model.records import Snapshot
from formup._model.values import Value
from formup._model.work import Digest
from formup._source.folder import Folder
from formup._stack.option_files import OptionFiles
from formup._stack.options import Options
from formup._stack.param_commands import ParamCommands


class Asked(Struct, frozen=True):
    """The procedure that a command is for, and the call that it continues, if any."""

    procedure: str
    resumed: Call | None = None


class ProcedureView(Struct, frozen=True):
    """A procedure that the files declare."""

    name: str
    description: str
    params: dict[str, str]  # its own, each with its description


class FrontEndInputs(Struct, frozen=True, kw_only=True):
    """All that a front end reads from, and reports to."""

    options: Options
    folder: Folder
    diagnostics: Diagnostics
    files: OptionFiles
    kept_values: Callable[[], Kept]  # It is called only if needed, since it may take the key.
    stored_params: Mapping[str, Any] | None  # those of an earlier run, in place of all others
    learn_secrets: Callable[[Iterable[str]], None]  # as they are loaded, ahead of any error
    lacks_key: Callable[[], bool]
    pool: Callable[[], Pool]
    asked: Asked | None
    commands: ParamCommands
    rotated: Callable[[], Collection[str]]  # the parameters that are newer than `stored_params`


class FrontEnd(Protocol):
    """Reads one kind of main file, and compiles it to a blueprint.

    Mistakes go to the diagnostics. InputError means that there is nothing to go on with.
    """

    kept_options: tuple[str, ...]  # the options whose files a stack of this kind keeps

    def inventory(self, salt: str, metadata: Mapping[str, Any], labels: Labels) -> Inventory:
        """Return the nodes and roles, which need no parameter."""

    def given_secrets(self) -> set[str]:
        """Return the secrets among the parameters that can be had without `load`."""
        return set()

    def defaults(self, stack: str) -> Mapping[str, Offer]:
        """Return what each parameter would be if nothing were given."""

    def load(self, stack: str, salt: str) -> None:
        """Read all that can be read without the state. The methods below come after it."""

    def provider_queries(self, snapshot: Snapshot) -> dict[str, Any]:
        """Return what each provider is to be asked before `compile`."""
        return {}

    def compile(self, stack: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Return the stack as it should be, given what the state remembers."""

    def procedures(self) -> list[ProcedureView]:
        """Return the procedures. This needs no `load`."""
        return []

    def former_procedures(self) -> dict[str, str]:
        """Return today's name for each that a procedure has had."""
        return {}

    def compile_procedure(self, name: str, snapshot: Snapshot, digest: Digest) -> Blueprint:
        """Return what one of the procedures does. Without a call in the snapshot, it is checked."""
        return Blueprint()

    def call_params(self) -> dict[str, Value]:
        """Return the values with which the procedure that is asked for would be resumed."""
        return {}

    def params(self) -> Params:
        """Return the parameters. Their `values` are those that none of the noted files holds."""

    def tasks(self) -> Collection[TaskSpec]:
        """Return the tasks whose teardown and protection can be read without compiling."""
        return ()

    def params_read_by(self, task: TaskSpec) -> Collection[str]:
        """Return the full names of the parameters that one of its `tasks` reads."""
        return ()

    def definition_fields(self) -> dict[str, Any]:
        """Return the fields of a `Definition` that name further files."""
        return {}
