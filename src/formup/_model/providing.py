"""What front ends, the engine and providers agree on.

A provider makes machines and what surrounds them. Its resources are units on a host that is no
machine: they run on the controller, and every one of them is safe to repeat.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from formup._model.hosts import provider_host

# In a stack's metadata, this and a provider's name is the key of that provider's latest query.
QUERY_PREFIX = "provider "
# This and a role's name is the key of the machines that the role had at the last apply.
MACHINES_PREFIX = "machines "
# The name of a resource's one output, which is JSON.
ATTRIBUTES = "attributes"


def key_of(provider: str, resource: str) -> tuple[str, str]:
    """Return the key of a resource's unit."""
    return (resource, provider_host(provider))


def queries_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the queries that the last apply has stored, by the provider's name."""
    return marked(metadata, QUERY_PREFIX)


def marked(metadata: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries of a stack's metadata whose keys have a prefix, by the rest of the key."""
    return {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}


class Discovery(Struct, frozen=True):
    """What a provider has found to exist just now. It is made for each plan, and never stored."""

    alive: frozenset[str]  # the names of machines, whether or not a role still has them
    details: Any  # for the provider's own compiler
    # What it has picked for the file, such as an image. A rollback has the earlier ones.
    choices: dict[str, str] = {}
    temporary: tuple[str, ...] = ()  # machines that are there only for a run
    precious: frozenset[str] = frozenset()  # the hooks of teardowns that delete machines or data
    # The states that the stack's resources are tagged as belonging to. An empty id stands for
    # resources that have the stack's name and no such tag.
    claims: frozenset[str] = frozenset()
    lends: bool = False  # its machines may serve others before and after this stack
    newest: dict[str, str] = {}  # what `--newest` would make of each of the `choices`


class ProviderContext(Struct, frozen=True):
    """The means by which a provider's blocking call reports and waits.

    `pause` raises Dismissed once nobody wants the call's result.
    """

    log: Callable[[str], None]  # adds a line to the unit's log
    tell: Callable[[str], None]  # for what the operator must not miss
    pause: Callable[[float], None]
    state: str = ""  # the stack's id in its state, which marks what is made as that state's
    attributes: Mapping[str, Any] = {}  # for a job: what each resource last returned, by name


class Dismissed(BaseException):
    """Ends a provider's call that has been cancelled. No `except Exception` can swallow it."""
