"""What front ends, the engine and providers agree on.

A provider makes machines and what surrounds them. Its resources are units on a host that is no
machine: they run on the controller, and every one of them is safe to repeat.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from formup._model.hosts import provider_host
from formup._model.work import Job, Node

# A stack's mark of this name and a provider's holds what that provider is asked in a survey.
PROVIDER_MARK = "provider "
# One of this name and a role's lists the machines that the role had at the last apply.
MACHINES_MARK = "machines "
# A resource's one output: JSON.
ATTRIBUTES = "attributes"


def key_of(provider: str, resource: str) -> tuple[str, str]:
    """That of the resource's unit."""
    return (resource, provider_host(provider))


def questions_in(marks: Mapping[str, Any]) -> dict[str, Any]:
    return marked(marks, PROVIDER_MARK)


def marked(marks: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): its for name, its in marks.items() if name.startswith(prefix)
    }


class Discovery(Struct, frozen=True):
    """What exists just now. It is taken for each plan, and never stored."""

    alive: frozenset[str]  # the names of machines, whether or not a role still has them
    details: Any
    # What it has picked for the file, such as the newest image. A rollback has the earlier ones.
    choices: dict[str, str] = {}
    temporary: tuple[str, ...] = ()  # machines that are there only for a run
    precious: frozenset[str] = frozenset()  # the hooks of teardowns that delete machines or data
    # The states that the stack's resources are tagged as belonging to. An empty id stands for
    # resources that have the stack's name and no such tag.
    claims: frozenset[str] = frozenset()
    lends: bool = False  # its machines may serve others before and after this stack


class ProviderContext(Struct, frozen=True):
    """How a provider speaks, and waits. Each raises Dismissed once nobody wants its result."""

    log: Callable[[str], None]
    tell: Callable[[str], None]  # for what the operator must not miss
    pause: Callable[[float], None]
    state: str = ""  # the stack's id in its state, which marks what is made as that state's


class Dismissed(BaseException):
    pass


class Provider(Protocol):
    """Its methods block, and raise FormupError."""

    def survey(self, question: Any, errand: ProviderContext) -> Discovery:
        """It changes nothing."""

    def act(self, job: Job, errand: ProviderContext) -> tuple[bool, Any]:
        """Return whether it has changed something, and the resource's attributes."""

    def claim(self, question: Any, errand: ProviderContext) -> None:
        """Mark all that exists under the stack's name as `errand.state`'s, and change no more."""

    def tidy(self, question: Any, errand: ProviderContext) -> None:
        """Remove the machines that were only for the run that is ending."""

    def console(self, node: Node, errand: ProviderContext) -> str:
        """What the machine has printed as it booted."""
