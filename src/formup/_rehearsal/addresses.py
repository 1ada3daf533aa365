"""Which address each stand-in has."""

import hashlib
import ipaddress
from collections.abc import Container

GATEWAY = "10.213.0.1"
WAY_OUT = "10.214.0.0/24"
RESOLVER = "10.214.0.3"  # slirp4netns answers at this place in its network
# The rest of 127.0.0.0/8 is routed, since local nodes have their addresses there.
LOOPBACK = "127.0.0.1/16"


def made_up(name: str, taken: Container[str]) -> str:
    """Return a free address for a name. It stays the same when other nodes come and go."""
    while True:
        third, fourth = hashlib.sha256(name.encode()).digest()[:2]
        address = f"10.213.{third}.{fourth}"
        if third and fourth not in (0, 255) and address not in taken:
            return address
        name += "+"


def as_ipv6(address: str) -> str:
    """Return the IPv6 address from which a stand-in speaks to nodes that have only such a one."""
    return f"fd00:213::{address}"


def is_ip(address: str) -> bool:
    """Return whether an address is an IP address, rather than a host's name."""
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def is_own(address: str) -> bool:
    """Return whether a stand-in can have its node's address, so that its peers reach it there."""
    if not is_ip(address) or address == GATEWAY:
        return False
    ip = ipaddress.ip_address(address)
    loopback = ipaddress.ip_interface(LOOPBACK).network
    is_local = ip.is_loopback and (ip.version == 6 or ip in loopback)
    return not (is_local or ip.is_unspecified or ip.is_multicast or ip.is_link_local)


def is_routed(address: str) -> bool:
    """Return whether the router could pass on what is sent to an address."""
    return is_own(address) or (is_ip(address) and address.startswith("169.254."))
