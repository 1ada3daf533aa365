"""What a task does: the actions that are scripts, and what all actions have in common."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from formup._expressions.expression import Expression, Expressions
from formup._model.diagnostics import Diagnostics, Place
from formup._model.values import Value
from formup._model.work import Digest, FileBundle, Fingerprint, Payload
from formup._source.shapes import Fields
from formup._source.tree import Scalar

if TYPE_CHECKING:
    from formup._clusterfile.tasks import TaskSpec
    from formup._inventory.nodes import Member

REBOOT_TIMEOUT = 600.0


class WorkBuilder(Protocol):
    """Collects the work of one unit."""

    @property
    def member(self) -> "Member": ...
    @property
    def members(self) -> Mapping[str, "Member"]: ...

    @property
    def digest(self) -> Digest: ...

    @property
    def knows_all(self) -> bool:
        """Whether every value so far could be had."""

    def watched(self) -> Iterable["TaskSpec"]:
        """Those that are on this node and not skipped, in the order of the files."""

    def user_of(self, task: "TaskSpec | None" = None) -> str | None:
        """Whom a task, or else this one, becomes on this node."""

    def inputs(self) -> dict[str, Value]:
        """Those that are known."""

    def value(self, expression: Expression, part: str) -> Value | None:
        """None if the value is faulty or not yet known, which is then noted under `part`."""

    def is_stored_plain(self, name: str, digest: str) -> bool:
        """Whether the state has this part of a secret source, with a digest that has no key."""

    def is_as_applied(self, name: str) -> bool:
        """Whether a part that has been added is what the node has."""

    def add_part(self, name: str, value: Value) -> None: ...
    def add_parts(self, parts: dict[str, Fingerprint]) -> None: ...
    def add_secrets(self, secrets: Collection[str]) -> None: ...
    def add_payloads(self, payloads: Sequence[Payload]) -> None: ...
    def add_parcel(self, name: str, parcel: FileBundle) -> None: ...
    def refuse(self, message: str, place: Place | None, remedy: str) -> None: ...


class TaskAction:
    """As it stands, it does nothing."""

    hook = "idle"
    expressions: Sequence[Expression] = ()
    holdings: Sequence[tuple[str, Scalar]] = ()  # what no two tasks should do on one node
    is_script = False  # it takes its inputs as variables, and always counts as a change
    is_tool = False  # it takes its inputs in its own way, and the node keeps files for it
    idempotent = True
    gives_outputs = False

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        """What the hook gets."""
        return {}

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """The arguments that make the hook look for drift, if it can."""
        return None

    def removal(self) -> dict[str, Any] | None:
        """The arguments that make the hook undo its work, if it can."""
        return None


class ScriptAction(TaskAction):
    is_script = gives_outputs = True
    idempotent = False

    def __init__(self, hook: str, text: str) -> None:
        self.hook = hook
        self._script = Value.public(text)

    def arguments(self, builder: WorkBuilder) -> dict[str, Any]:
        builder.add_part(self.hook, self._script)
        return {"script": self._script.data}


class ToolAction(TaskAction):
    is_tool = gives_outputs = True
    idempotent = False
    has_dry_run = True

    def comparison(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        return arguments | {"compare": True} if self.has_dry_run else None


class ActionContext(Struct, frozen=True):
    """What it takes to read a task's action."""

    label: str  # the name under which nodes keep the task's things
    place: Place
    inputs: Collection[str]
    expressions: Expressions
    diagnostics: Diagnostics


def plain_inputs(builder: WorkBuilder) -> dict[str, Any]:
    return {name: value.data for name, value in builder.inputs().items()}


def texts(scalars: Iterable[Scalar]) -> list[str]:
    return [scalar.text for scalar in scalars]


def tag_options(fields: Fields, skip_flag: str) -> list[str]:
    flags = {"tags": "--tags", "skip_tags": skip_flag}
    return [f"{flag}={','.join(texts(fields[k]))}" for k, flag in flags.items() if fields.get(k)]


IDLE = TaskAction()
REBOOT = ScriptAction("reboot", 'PATH="$PATH:/sbin:/usr/sbin"; exec reboot')
