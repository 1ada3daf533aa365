"""The base class of actions, and the two objects through which an action meets the compiler.

An action is made once for each task, with an `ActionContext`. It is then asked for its hook's
arguments for each unit, with a `WorkBuilder`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from msgspec import Struct

from formup._expressions.expression import Expression, Expressions
from formup._expressions.verbatim import Verbatim
from formup._inventory.nodes import Inventory, Member
from formup._model.diagnostics import Diagnostic, Diagnostics, Place
from formup._model.errors import InputError
from formup._model.records import Snapshot
from formup._model.values import Value
from formup._model.work import IDLE, Digest, Fetch, FileBundle, Fingerprint, Node, Payload
from formup._source.shapes import Fields, Key
from formup._source.tree import Scalar

_T = TypeVar("_T")


class ActionContext(Struct, frozen=True, kw_only=True):
    """Tells an action that is being read about its task, and collects what it adds to the task."""

    name: str  # the action's key
    place: Place  # of that key
    label: str  # the name under which nodes keep the task's things
    inputs: Mapping[str, Expression]  # the task's, by name
    inventory: Inventory
    expressions: Expressions
    diagnostics: Diagnostics
    verbatim: list[Verbatim]  # add text that is not templated, to have stray braces in it found
    watch: list[Scalar] = []  # add the names of tasks that this one is to watch

    def long_form(self, given: Any, key: str) -> Fields:
        """Return the fields of an action whose short form gives just the value of `key`."""
        return given if isinstance(given, Fields) else Fields.of(self.place, **{key: given})

    def one_of(self, fields: Fields, keys: tuple[str, ...]) -> str:
        """Return the one of `keys` that is given, or raise InputError."""
        present = [key for key in keys if key in fields]
        if len(present) != 1:
            message = f"this has {' and '.join(present) or 'nothing to run'}"
            raise InputError(message, f"give exactly one of: {', '.join(keys)}", self.place)
        return present[0]


class Holding(Struct, frozen=True):
    """Something that only one task should manage on a node, such as a path or a container."""

    phrase: str  # how a message says so, as in "writes this path"
    place: Place
    path: str = ""  # tells the holdings with one phrase apart. It may hold an expression.
    can_overwrite: bool = False  # two tasks may have it, if one always runs after the other
    value: str | None = None  # two tasks may have it, if they give it the same value
    content: Expression | None = None  # what it is set to, where that may differ between nodes
    remedy: str = "let one task have it"


class WatchedTask(Struct, frozen=True):
    """A task that a unit watches, as it is on the unit's node."""

    name: str
    label: str
    action: "TaskAction"
    user: str | None  # whom it becomes through sudo


class WorkBuilder(Protocol):
    """Evaluates expressions for one unit, and collects all of its work but the hook's arguments.

    A unit runs again when one of its fingerprints differs from the stored one. So whatever decides
    what the hook does must be fingerprinted, under a name that never changes.
    """

    members: Mapping[str, Member]  # all nodes; only an action that `varies_by_node` may read them
    digest: Digest  # the function that fingerprints are made with
    nodes: Mapping[str, str]  # those of a joint unit, each with the user to become there, or ""

    @property
    def member(self) -> Member:
        """The unit's node. Only an action that `varies_by_node` may read it."""

    @property
    def user(self) -> str | None:
        """The user whom the unit becomes through sudo."""

    @property
    def task_nodes(self) -> tuple[str, ...]:
        """The nodes that the task may run on, as far as `only` and `when` can tell."""

    @property
    def is_from_earlier_release(self) -> bool:
        """Whether a formup that stored no shipments has last run the unit."""

    @property
    def knows_all(self) -> bool:
        """Whether every value so far was known and free of mistakes."""

    def watched(self) -> Iterable[WatchedTask]:
        """Yield the watched tasks that are on this node and not skipped, in the files' order."""

    def inputs(self) -> dict[str, Value]:
        """Return those of the task's inputs that are known."""

    def inputs_by_node(self) -> list[str]:
        """Return the names of those that differ among a joint unit's nodes, and so are maps."""

    def value(self, expression: Expression, name: str) -> Value | None:
        """Evaluate an expression for the fingerprint `name`, which the caller then adds.

        Return None if the value is faulty or not yet known. The work is then never run.
        """

    def tracked_value(self, expression: Expression, name: str) -> Value | None:
        """Evaluate an expression as `value` does, and add the result as the fingerprint `name`."""

    def from_state(self, query: Callable[[Snapshot], _T]) -> _T:
        """Return what a function makes of the stored state. It is called once for all units."""

    def last_audit(self) -> tuple[dict[str, Any], bool]:
        """Return the arguments of the unit's stored dry run, and whether its last run succeeded.

        Only an action that `varies_by_node` may ask.
        """

    def is_as_applied(self, name: str) -> bool:
        """Return whether a fingerprint that has been added is, as far as can be told, as stored."""

    def compare_with_former(self, parts: Mapping[str, Value | FileBundle]) -> bool:
        """Return whether the unit is stored with what an earlier formup made of the same files.

        `parts` are all the fingerprints that the action added then. If they and the task's own are
        as stored, the unit does not run for today's being others.
        """

    def add_fingerprint(self, name: str, value: Value) -> None:
        """Have the unit run again when this value changes. Plans show it, with secrets masked."""

    def add_fingerprints(self, fingerprints: Mapping[str, Fingerprint]) -> None:
        """Add fingerprints whose digests are already made, by name."""

    def add_secrets(self, secrets: Collection[str]) -> None:
        """Have these texts masked in the unit's log."""

    def add_payload(self, payload: Payload) -> None:
        """Have a large file streamed to the node before the hook runs."""

    def add_fetch(self, fetch: Fetch) -> None:
        """Have a file copied to the controller after the hook has run."""

    def add_path(self, path: str) -> None:
        """Tell `purge` of a file or directory that the hook writes on the node."""

    def add_bundle(self, name: str, bundle: FileBundle) -> None:
        """Ship a directory for the hook to work from, and add its listing as a fingerprint."""

    def ship(self, bundle: FileBundle) -> None:
        """Ship a directory whose content is fingerprinted in some other way."""

    def add_listing(self, name: str, bundle: FileBundle) -> None:
        """Add the listing of a directory as a fingerprint, and do not ship it."""

    def add_former(self, name: str, value: Value | FileBundle) -> None:
        """Tell what an earlier release has made a fingerprint from. To have that is no change."""

    def withhold(self, names: Collection[str], fingerprints: Iterable[str] = ()) -> None:
        """Tell of paths or bundles' digests that are not shipped, since they are other nodes' own.

        An earlier formup has shipped them, so they go. Those of the `fingerprints` that
        have been added are dropped, which is no reason for the unit to run.
        """

    def refuse(self, *mistakes: Diagnostic) -> None:
        """Report mistakes that only show once the values are known."""


class TaskAction:
    """What a task does: the base class of all actions.

    A subclass gives its `key` and its `hook`, compiles its expressions in `__init__`, and returns
    the hook's arguments from `arguments`. The rest of formup knows it only by the traits below,
    whose defaults suit an action that brings a node to a declared state. The one exception is
    `files`, which the engine tells what other tasks have on the node (`known_files.py`).
    """

    key: ClassVar[Key]  # its shape in a task, and its meaning for the docs and for editors
    hook = IDLE  # its module in `_runner/hooks`, which the state stores by name
    expressions: Sequence[Expression] = ()  # all that it evaluates; they tell what it waits for
    holdings: Sequence[Holding] = ()

    idempotent = True  # the default of the task's key of that name
    default_timeout: float | None = None
    always_changes = False  # its hook cannot find that there is nothing to do
    has_dry_run = False  # given `compare: true`, its hook changes nothing, and fails on drift
    gives_outputs = False
    runs_programs = True  # it gets the task's `env` and formup's own variables
    inputs_are_variables = False  # it gets the task's inputs in its environment too
    varies_by_node = False  # `arguments` reads the node, other nodes or the watched tasks
    ships_bundles = False  # it calls `add_bundle`, and the node keeps those for the task
    shipped_path = ""  # a directory in the work directory, which goes when the unit does
    writes_on_controller = False  # it has `controller_paths`
    works_elsewhere = False  # with `at`, one host can run it for many nodes
    is_joint = False  # one unit on the controller does the work of all of the task's nodes
    outlives_boot = False  # its hook carries on after the node has restarted
    # A noun for what only its stored `removal` can take away, such as "containers". While it has
    # those, a task cannot change its action or its user. The hook must be named as the key is.
    leftovers = ""
    # A task that `consumes` a kind of data watches each task on its nodes that `provides` it.
    provides = ""
    consumes = ""

    def __init__(self, given: Any, context: ActionContext) -> None:
        """Take what the shape of `key` has read. Raise InputError, or report to the context."""

    @classmethod
    def read(cls, given: Any, context: ActionContext) -> "TaskAction":
        """Make the action, unless a mistake among its own keys has been reported."""
        return FaultyAction() if isinstance(given, Fields) and given.flawed else cls(given, context)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """Return what the hook gets on one node, and add the fingerprints of that."""
        return {}

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """Return the arguments that make the hook look for drift, or None if it cannot."""
        return arguments | {"compare": True} if self.has_dry_run else None

    def removal(self) -> dict[str, Any] | None:
        """Return the arguments that make the hook undo its work, if it has a built-in teardown."""
        return None

    def controller_paths(self, builder: WorkBuilder) -> Iterable[tuple[str, Place]]:
        """Return the paths on the controller that one unit writes, and where each is given."""
        return ()

    def check_nodes(self, nodes: Iterable[Node], place: Place, diagnostics: Diagnostics) -> None:
        """Report, at the task's `place`, if it must not run on one of the nodes that it has."""

    @staticmethod
    def unlabelled(name: str) -> str:
        """Return a fingerprint's name without the task's label, to recognise a renamed task by."""
        return name


class NoAction(TaskAction):
    """The action of a group or of a lone teardown, whose units only run a check and a teardown."""

    runs_programs = False
    works_elsewhere = True

    def __init__(self) -> None:
        """Take nothing, since no key stands for it."""


class FaultyAction(NoAction):
    """Stands for an action whose mistake has been reported, and gives rise to no further one."""

    gives_outputs = True
