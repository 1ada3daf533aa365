"""The stand-ins' network: one switch with a cable to each, and a router on it.

Both are in the supervisor's namespace. A stand-in sends all through the router, whatever its
address, so the kernel's one table of neighbours grows only with their number. The switch carries
multicast, such as keepalived's, and whatever a stand-in routes straight to another.
"""

import contextlib
import hashlib
import os
import socket
import subprocess
from collections.abc import Iterable
from pathlib import Path

from formup._rehearsal.addresses import GATEWAY, LOOPBACK, is_own

_GATEWAY6 = "fe80::1"
_LAST_RESORT = 1 << 20  # a metric above that of any stand-in's route
_SWITCH = "switch"
_ARP = 0x0806
# Where an ARP packet over Ethernet has the sender's IPv4 address, and the one that is asked for.
_SENDER, _TARGET = slice(14, 18), slice(24, 28)


def make_router() -> None:
    """Set up this process's new network namespace to pass packets between the stand-ins."""
    _set("ipv4/conf/all/send_redirects", "ipv4/conf/default/send_redirects", value="0")
    _ip(
        "link set lo up",
        "address flush dev lo",
        f"address add {GATEWAY}/32 dev lo",
        f"link add name {_SWITCH} address {_mac(GATEWAY)} up type bridge mcast_snooping 0",
    )
    _set("ipv4/ip_forward", "ipv4/conf/all/route_localnet")
    # slirp4netns takes every address for a neighbour's.
    _set("ipv4/conf/all/proxy_arp")
    _set("ipv4/icmp_ratelimit", value="0")
    with contextlib.suppress(FileNotFoundError):
        _set("ipv6/conf/all/forwarding")


class Announcements:
    """Routes the addresses that stand-ins announce, as whatever moves a shared address does."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ARP))
        self._socket.bind((_SWITCH, _ARP))
        self._routed: set[str] = set()

    def fileno(self) -> int:
        """Return the descriptor that is readable when `take` has something to do."""
        return self._socket.fileno()

    def take(self) -> None:
        """Read an ARP packet. One that asks for its sender's own address is an announcement."""
        packet = self._socket.recv(64)
        if len(packet) >= _TARGET.stop and packet[_SENDER] == packet[_TARGET]:
            address = socket.inet_ntoa(packet[_SENDER])
            if is_own(address) and address not in self._routed:
                _ip(f"route replace {address} dev {_SWITCH}")
                self._routed.add(address)


def fence(addresses: Iterable[str]) -> None:
    """Make nodes' addresses unreachable without a cable, or they would lead out to the nodes."""
    _ip(*(f"route replace unreachable {address} metric {_LAST_RESORT}" for address in addresses))


def plug(cable: str, pid: int, addresses: list[str]) -> None:
    """Lay a cable from the switch to a process's namespace, and route these addresses to it."""
    far_end = f"name eth0 address {_mac(addresses[0])} netns {pid}"
    lines = [f"link add name {cable} master {_SWITCH} up type veth peer {far_end}"]
    if any(":" in address for address in addresses):
        lines.append(f"address replace {_GATEWAY6}/64 dev {_SWITCH} nodad")
    _ip(*lines, *(f"route replace {address} dev {_SWITCH}" for address in addresses))


def configure(addresses: list[str], proc: str) -> None:
    """Set up a stand-in's end of its cable, from inside. `proc` is where its /proc is mounted."""
    _set("ipv4/conf/all/route_localnet", proc=proc)
    lines = ["link set lo up", "address del 127.0.0.1/8 dev lo", f"address add {LOOPBACK} dev lo"]
    lines.append("link set eth0 up")
    for address in addresses:
        gateway, flags = (_GATEWAY6, " nodad") if ":" in address else (GATEWAY, "")
        lines.append(f"address add {address} dev eth0 scope global{flags}")
        lines.append(f"route add default via {gateway} dev eth0 onlink")
    _ip(*lines)


def _mac(address: str) -> str:
    """Return the hardware address for an IP address. Neighbours remember it across a reboot."""
    return "02:" + hashlib.sha256(address.encode()).digest()[:5].hex(":")


def _set(*names: str, value: str = "1", proc: str = "/proc") -> None:
    for name in names:
        Path(proc, "sys/net", name).write_text(value)


def _ip(*lines: str) -> None:
    ended = subprocess.run(
        ["ip", "-batch", "-"],
        input="\n".join(lines),
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode:
        raise OSError(f"cannot make the network: {ended.stderr.strip()}")
