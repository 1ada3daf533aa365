"""What a host's name tells: which kind of host it is, and whether its node has departed.

A unit runs on a host. Most hosts are machines. The others have names that no node can have, such
as a provider's in parentheses. The state stores these spellings, so they never change, and only
this module knows them.
"""

import enum

SIGNALS_HOST = "(signals)"
LOCALHOST = "(localhost)"  # where formup runs. A node may be named `localhost` all the same.
_DEPARTED = "~old"  # No node can have this in its name.


class HostKind(enum.Enum):
    """What carries out the units of a host. The engine asks only for a kind's properties."""

    MACHINE = "machine"  # a node: its runner or agent does the work
    PROVIDER = "provider"  # a provider's resources, which the controller makes and deletes
    SIGNALS = "signals"  # units that only wait until the server has stored signals
    CONTROLLER = "controller"  # whichever machine formup runs on, with a runner of its own

    @staticmethod
    def of(host: str) -> "HostKind":
        """Return the kind of the host with this name."""
        if not host.startswith("("):
            return HostKind.MACHINE
        if host == LOCALHOST:
            return HostKind.CONTROLLER
        return HostKind.SIGNALS if host == SIGNALS_HOST else HostKind.PROVIDER

    @property
    def is_machine(self) -> bool:
        """Whether such a host has an identity, so that it can be claimed, lost and forgotten."""
        return self is HostKind.MACHINE

    @property
    def runs_side_by_side(self) -> bool:
        """Whether its units may run at the same time. A machine runs one at a time."""
        return self not in (HostKind.MACHINE, HostKind.CONTROLLER)

    @property
    def is_verified(self) -> bool:
        """Whether the state remembers who has answered there, and holds each contact against that.

        The controller is another machine for each operator, so it is never rebuilt or claimed.
        """
        return self in (HostKind.MACHINE, HostKind.SIGNALS)

    @property
    def has_journal(self) -> bool:
        """Whether an attempt there outlives its controller, so that a later run can collect it.

        Without a journal, every unit has to be safe to repeat.
        """
        return self is not HostKind.PROVIDER

    @property
    def holds_resources(self) -> bool:
        """Whether its units are things that machines rest on, such as networks and images.

        They are deleted only after all teardowns on nodes, and never take another name.
        """
        return self is HostKind.PROVIDER


def provider_host(provider: str) -> str:
    """Return the name of the host that has a provider's resources."""
    return f"({provider})"


def provider_at(host: str) -> str | None:
    """Return the provider whose resources a host has, or None for a host of another kind."""
    return host[1:-1] if HostKind.of(host) is HostKind.PROVIDER else None


def departed(node: str) -> str:
    """Return the name under which the state keeps what is owed for a node's earlier machine.

    That machine was given up, but a survivor may still have to run a teardown for it. Meanwhile
    the node's own name is free for a new machine.
    """
    return node + _DEPARTED


def is_departed(name: str) -> bool:
    """Return whether a name stands for a machine that was given up."""
    return name.endswith(_DEPARTED)


def original_name(name: str) -> str:
    """Return the name that a departed node had. Any other name comes back as it is."""
    return name.removesuffix(_DEPARTED)
