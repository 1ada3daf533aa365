"""This machine's interfaces, addresses and default route, as the kernel tells them by netlink."""

import _socket
import _thread
from struct import pack, unpack_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Tuple

# The names are those of rtnetlink(7).
_RTM_GETADDR, _RTM_GETROUTE = 22, 26
_NLM_F_REQUEST_DUMP = 0x301
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_RTA_OIF, _RTA_GATEWAY, _RTA_PRIORITY, _RTA_PREFSRC, _RTA_MULTIPATH = 4, 5, 6, 7, 9
_RT_TABLE_MAIN, _RTN_UNICAST, _RT_SCOPE_LINK = 254, 1, 253
_DNS_PATIENCE = 3.0


def gather(hostname: str) -> "Dict[str, Any]":
    """Return the facts of the network. Without netlink, the interfaces have no addresses."""
    names = dict(_socket.if_nameindex())
    interfaces: "Dict[str, List[str]]" = {name: [] for name in sorted(names.values())}
    subnets = []  # of each IPv4 address: its interface, itself, and the length of its prefix
    for family in (_socket.AF_INET, _socket.AF_INET6):
        for header, attributes in _dump(_RTM_GETADDR, family, 8):
            _, prefix, _, scope, index = unpack_from("=BBBBI", header)
            address = attributes.get(_IFA_LOCAL) or attributes[_IFA_ADDRESS]
            if index in names and (family == _socket.AF_INET or scope != _RT_SCOPE_LINK):
                interfaces[names[index]].append(_socket.inet_ntop(family, address))
            if family == _socket.AF_INET:
                subnets.append((index, address, prefix))
    index, source = _default_route(subnets)
    return {
        "interfaces": interfaces,
        "default_interface": names.get(index),
        "default_ipv4": _socket.inet_ntop(_socket.AF_INET, source) if source else None,
        "fqdn": _canonical_name(hostname),
    }


def _default_route(subnets: "List[Tuple[int, bytes, int]]") -> "Tuple[int, bytes]":
    """Return the interface and the source address of the best default route, or 0 and nothing."""
    routes = [
        attributes
        for header, attributes in _dump(_RTM_GETROUTE, _socket.AF_INET, 12)
        if (header[1], header[4], header[7]) == (0, _RT_TABLE_MAIN, _RTN_UNICAST)
    ]
    if not routes:
        return 0, b""
    route = min(routes, key=lambda each: unpack_from("=I", each.get(_RTA_PRIORITY, bytes(4))))
    # A route with several paths lists them, each with its interface after four bytes.
    (index,) = unpack_from("=I", route.get(_RTA_OIF) or route.get(_RTA_MULTIPATH, bytes(8))[4:])
    gateway = int.from_bytes(route.get(_RTA_GATEWAY, b""), "big")
    own = [(address, 32 - prefix) for at, address, prefix in subnets if at == index]
    near = [pair for pair in own if not (int.from_bytes(pair[0], "big") ^ gateway) >> pair[1]]
    return index, route.get(_RTA_PREFSRC) or (near or own or [(b"", 0)])[0][0]


def _dump(kind: int, family: int, size: int) -> "Iterator[Tuple[bytes, Dict[int, bytes]]]":
    """Yield the header and the attributes of each entry of a table. `size` is the header's."""
    try:
        link = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _socket.NETLINK_ROUTE)
    except (AttributeError, OSError):
        return
    try:
        request = bytes([family]).ljust(size, b"\0")
        link.send(pack("=IHHII", 16 + size, kind, _NLM_F_REQUEST_DUMP, 1, 0) + request)
        while True:
            for answer, body in _records(link.recv(1 << 16), "=IH", 16):
                if answer in (_NLMSG_ERROR, _NLMSG_DONE):
                    return
                if body[0] == family:  # A kernel without this family answers for all others.
                    yield body[:size], dict(_records(body[size:], "=HH", 4))
    finally:
        link.close()


def _records(data: bytes, form: str, size: int) -> "Iterator[Tuple[int, bytes]]":
    """Yield the type and the body of each record, whose header begins with its length and type."""
    offset = 0
    while offset < len(data):
        length, kind = unpack_from(form, data, offset)
        yield kind, data[offset + size : offset + length]
        offset += (length + 3) & ~3


def _canonical_name(hostname: str) -> str:
    """Return what `hostname --fqdn` does, or the hostname itself if the resolver cannot tell."""
    found, has_ended = [], _thread.allocate_lock()

    def resolve() -> None:
        try:
            found.append(
                _socket.getaddrinfo(hostname.encode(), None, 0, 0, 0, _socket.AI_CANONNAME)[0][3]
            )
        except OSError:
            pass
        finally:
            has_ended.release()

    # A resolver that is down takes longer than the controller waits for a sign of life.
    has_ended.acquire()
    _thread.start_new_thread(resolve, ())
    has_ended.acquire(timeout=_DNS_PATIENCE)
    return (
        found[0] if found and "." in found[0] and not found[0].startswith("localhost") else hostname
    )
