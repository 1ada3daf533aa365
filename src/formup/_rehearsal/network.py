"""The stand-ins' network. The supervisor's namespace is a router, with only a cable to each."""

import contextlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from formup._rehearsal.addresses import GATEWAY, LOOPBACK

_GATEWAY6 = "fe80::1"
_LAST_RESORT = 1 << 20  # a metric above that of any cable


def make_router() -> None:
    """Set up this process's new network namespace to pass packets between the stand-ins."""
    _ip("link set lo up", "address flush dev lo", f"address add {GATEWAY}/32 dev lo")
    _set("ipv4/ip_forward", "ipv4/conf/all/route_localnet")
    # slirp4netns takes every address for a neighbour's.
    _set("ipv4/conf/all/proxy_arp")
    _set("ipv4/icmp_ratelimit", value="0")
    with contextlib.suppress(FileNotFoundError):
        _set("ipv6/conf/all/forwarding")


def fence(addresses: Iterable[str]) -> None:
    """Make nodes' addresses unreachable without a cable, or they would lead out to the nodes."""
    _ip(*(f"route replace unreachable {address} metric {_LAST_RESORT}" for address in addresses))


def plug(cable: str, pid: int, addresses: list[str]) -> None:
    """Lay a cable from the router to a process's namespace, and route these addresses to it."""
    lines = [f"link add name {cable} up type veth peer name eth0 netns {pid}"]
    if any(":" in address for address in addresses):
        lines.append(f"address add {_GATEWAY6}/64 dev {cable} nodad")
    _ip(*lines, *(f"route replace {address} dev {cable}" for address in addresses))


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
