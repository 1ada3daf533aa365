"""Writes a stand-in's /etc/hosts and /etc/resolv.conf, and leaves the stack's own lines there.

These functions run under the stand-in's root.
"""

from collections.abc import Collection
from pathlib import Path

_HOSTS, _RESOLVER = Path("/etc/hosts"), Path("/etc/resolv.conf")
_OURS = "# formup"


def make_own(resolver: str) -> list[str]:
    """Make both plain files of a new stand-in, and return the lines that /etc/hosts came with."""
    inherited = [line for line in _read(_HOSTS) if not line.endswith(_OURS)]
    has_localhost = any("localhost" in line.split() for line in inherited)
    for path in (_HOSTS, _RESOLVER):
        path.unlink(missing_ok=True)
    _write(_HOSTS, inherited if has_localhost else [*inherited, "127.0.0.1 localhost"])
    _write(_RESOLVER, [f"nameserver {resolver}"])
    return inherited


def misleading(inherited: list[str], hosts: dict[str, list[str]]) -> set[str]:
    """Return the inherited lines that name a node, and so would lead to the real one."""
    names = {name for listed in hosts.values() for name in listed}
    return {line for line in inherited if not names.isdisjoint(line.split())}


def set_hosts(hosts: dict[str, list[str]], dropped: Collection[str]) -> None:
    """Put the names of each address first, in place of the earlier ones and the `dropped` lines."""
    ours = [f"{address} {' '.join(names)} {_OURS}" for address, names in hosts.items()]
    kept = [line for line in _read(_HOSTS) if not (line.endswith(_OURS) or line in dropped)]
    if not any("localhost" in line.split() for line in kept) and dropped:
        kept.append("127.0.0.1 localhost")
    _write(_HOSTS, [*ours, *kept])


def change_resolver(old: str, new: str) -> None:
    """Change the line that `make_own` has written, if the stack has left it there."""
    lines, line = _read(_RESOLVER), f"nameserver {old}"
    if old != new and line in lines:
        lines[lines.index(line)] = f"nameserver {new}"
        _write(_RESOLVER, lines)


def _read(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").splitlines() if path.exists() else []


def _write(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), errors="surrogateescape")
