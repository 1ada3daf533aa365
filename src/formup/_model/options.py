"""The options that the command line and the Python API share, each declared once.

An entry here becomes both `--its-name` and a keyword argument, wherever its class is taken. The
values travel whole, as one dict, so the only other code that names an option is the code that
uses it.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args

from msgspec import Struct


class Option(Struct, frozen=True):
    """What an option means, beside its name and its type."""

    help: str
    default: Any = None
    names: Literal["TASK", "NODE", "TARGET"] | None = None  # what its value is, for completion


Flag: TypeAlias = bool
Seconds: TypeAlias = float  # The command line also takes it from the variable FORMUP_ITS_NAME.
Repeatable: TypeAlias = Iterable[str]


class LinkOptions(TypedDict, total=False):
    """How nodes are reached. Every command takes these, and so does the server."""

    link_timeout: Annotated[Seconds, Option("How long a login or a link may be silent.", 20.0)]
    reconnect_timeout: Annotated[Seconds, Option("How long to try a lost node again.", 60.0)]


class WhyOptions(TypedDict, total=False):
    """The options of `why`, which all commands that plan have."""

    force: Annotated[Repeatable, Option("Run this task, whatever the state says.", (), "TASK")]
    limit: Annotated[str | None, Option("Act only on these nodes.", None, "TARGET")]


class _NodeOptions(WhyOptions, total=False):
    """The options that choose a run's nodes."""

    without: Annotated[
        Repeatable, Option("Go on without these nodes. Their work stays owed.", (), "TARGET")
    ]
    remove_node: Annotated[
        Repeatable, Option("Agree to lose this node, or those that a glob matches.", (), "NODE")
    ]


class PlanOptions(_NodeOptions, total=False):
    """The options of `plan`, which decide what an apply does. A saved plan stores them."""

    task: Annotated[
        Repeatable,
        Option(
            "Run only this task, or those that a glob matches, and what they wait for.", (), "TASK"
        ),
    ]
    remove: Annotated[
        Repeatable, Option("Agree to end this task, or those that a glob matches.", (), "TASK")
    ]
    newest: Annotated[Repeatable, Option("Take the newest release of this chosen image.", ())]


class DestroyOptions(_NodeOptions, total=False):
    """The options of `destroy`, which `rollback` and `apply` have too."""

    keep_going: Annotated[
        Flag, Option("After a failure, go on with what does not depend on it.", False)
    ]
    wait: Annotated[Flag, Option("If the stack is locked, wait for it.", False)]
    keep: Annotated[Flag, Option("Leave the stand-ins of a rehearsal up.", False)]
    online: Annotated[Flag, Option("Let the stand-ins out, to fetch packages.", False)]


class RollbackOptions(PlanOptions, DestroyOptions, total=False):
    """The options of `rollback`, which `apply` has too."""

    repair: Annotated[Flag, Option("Look for drift first, and mend it.", False)]
    image: Annotated[
        str | None, Option("Make the stand-ins from this folder, tar file or container image.")
    ]


class RunOptions(RollbackOptions, total=False):
    """The options of `apply`, and so all that any run may have."""

    refresh: Annotated[
        Flag, Option("Contact every node first, for facts, leaders and rebuilt machines.", False)
    ]
    from_current: Annotated[
        Flag, Option("First bring the stand-ins to the real stack's last good definition.", False)
    ]


class DoOptions(TypedDict, total=False):
    """The options of `do`."""

    resume: Annotated[Flag, Option("Continue the last call, with its parameters.", False)]
    force: Annotated[Repeatable, Option("With --resume: run this task again.", (), "TASK")]
    assume: Annotated[
        Repeatable, Option("With --resume: take this failed or unknown task as done.", (), "TASK")
    ]
    limit: Annotated[str | None, Option("Act only on these nodes.", None, "TARGET")]
    without: Annotated[
        Repeatable, Option("Go on without these nodes. --resume does their work.", (), "TARGET")
    ]
    repair: Annotated[Flag, Option("Go on though the cluster is down, or has no leader.", False)]
    keep_going: Annotated[
        Flag, Option("After a failure, go on with what does not depend on it.", False)
    ]
    wait: Annotated[Flag, Option("If the stack is locked, wait for it.", False)]
    show_secrets: Annotated[Flag, Option("Do not mask the procedure's outputs.", False)]
    keep: Annotated[Flag, Option("Leave the stand-ins of a rehearsal up.", False)]
    online: Annotated[Flag, Option("Let the stand-ins out, to fetch packages.", False)]
    image: Annotated[
        str | None, Option("Make the stand-ins from this folder, tar file or container image.")
    ]
    from_current: Annotated[
        Flag, Option("Bring the stand-ins to the real stack's last good definition.", False)
    ]


def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """Return the type and the meaning of each option of one of these classes."""
    return {name: get_args(hint) for name, hint in options.__annotations__.items()}


def defaults(options: type) -> Any:
    """Return a dict of one of these classes in which every option has its default."""
    return {name: option.default for name, (_, option) in declared(options).items()}
