"""Facts about this machine, read without starting a process."""

import os

from formup._runner import network
from formup._runner.disk import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

# Where Salt's name for a system is not just its id with a capital.
_NAMES = {
    "almalinux": "AlmaLinux",
    "amzn": "Amazon",
    "centos": "CentOS",
    "ol": "OEL",
    "opensuse-leap": "SUSE",
    "rhel": "RedHat",
    "sles": "SUSE",
}
_FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu"), "Debian"),
    **dict.fromkeys(("rhel", "fedora", "centos"), "RedHat"),
    **dict.fromkeys(("suse", "opensuse", "sles"), "Suse"),
}


def gather() -> "Dict[str, Any]":
    """Return the facts, most under the names of Salt's grains."""
    uname = os.uname()
    release = _os_release()
    system = release.get("ID", "")
    name = _NAMES.get(system, system.capitalize()) or uname.sysname
    kin = [system, *release.get("ID_LIKE", "").split()]
    return {
        "os": name,
        "os_family": next((_FAMILIES[word] for word in kin if word in _FAMILIES), name),
        "osrelease": release.get("VERSION_ID", ""),
        "oscodename": release.get("VERSION_CODENAME", ""),
        "kernel": uname.sysname,
        "kernelrelease": uname.release,
        "cpuarch": uname.machine,
        "host": uname.nodename.partition(".")[0],
        "ipv4": _ipv4(),
        "ipv6": _ipv6(),
        "num_cpus": os.cpu_count() or 1,
        "mem_total": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
        **network.gather(uname.nodename),
    }


def _os_release() -> "Dict[str, str]":
    text = read(b"/etc/os-release") or read(b"/usr/lib/os-release")
    pairs = (line.partition("=") for line in text.splitlines())
    return {key: value.strip("\"'") for key, _, value in pairs}


def _ipv4() -> "List[str]":
    lines = read(b"/proc/net/fib_trie").splitlines()
    found = set()
    address = ""
    for line in lines:
        if "|--" in line:
            address = line.split()[-1]
        elif "/32 host LOCAL" in line and not address.startswith("127."):
            found.add(address)
    return sorted(found)


def _ipv6() -> "List[str]":
    """Return the IPv6 addresses of global scope."""
    from _socket import AF_INET6, inet_ntop

    rows = (line.split() for line in read(b"/proc/net/if_inet6").splitlines())
    return sorted({inet_ntop(AF_INET6, bytes.fromhex(row[0])) for row in rows if row[3] == "00"})
