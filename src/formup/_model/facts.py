"""The facts that formup gathers. Most go by the names of Salt's grains, which G@ users know."""

from collections.abc import Mapping
from typing import Any

# The facts that format 3 stored lack these, which are gathered when something first reads them.
OF_THE_NETWORK = frozenset({"default_interface", "default_ipv4", "fqdn", "interfaces"})
GATHERED = OF_THE_NETWORK | {
    "cpuarch",
    "host",
    "ipv4",
    "ipv6",
    "kernel",
    "kernelrelease",
    "mem_total",
    "num_cpus",
    "os",
    "os_family",
    "oscodename",
    "osrelease",
}


def are_whole(facts: Mapping[str, Any] | None) -> bool:
    """Return whether a node's stored facts are all that it has to give. Some hosts give none."""
    return facts is not None and (not facts or facts.keys() >= OF_THE_NETWORK)


def is_unasked(facts: Mapping[str, Any] | None, key: str) -> bool:
    """Return whether a node whose stored facts these are has yet to be asked for one of them."""
    return facts is None or (key in OF_THE_NETWORK and not are_whole(facts))
