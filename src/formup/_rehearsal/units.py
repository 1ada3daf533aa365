"""Which of systemd's units a stand-in leaves out when it boots."""

import contextlib
import glob
import os
import shlex
import shutil
from pathlib import Path

from formup._rehearsal import linux

_UNITS = "/run/systemd/system"
_GENERATORS = "/run/systemd/system-generators"
_INSTALLED = ("/usr/lib/systemd", "/lib/systemd", "/usr/local/lib/systemd")

# These work on the kernel, on a console or on the network, or ask a cloud for metadata.
_MASKED = (
    *("dev-hugepages.mount", "sys-fs-fuse-connections.mount", "sys-kernel-config.mount"),
    *("sys-kernel-debug.mount", "sys-kernel-tracing.mount", "proc-sys-fs-binfmt_misc.automount"),
    *("systemd-binfmt.service", "systemd-journald-audit.socket", "systemd-remount-fs.service"),
    *("systemd-modules-load.service", "systemd-firstboot.service"),
    *("console-getty.service", "networking.service"),
    *("systemd-networkd.service", "systemd-networkd.socket", "NetworkManager.service"),
    *("systemd-networkd-wait-online.service", "NetworkManager-wait-online.service"),
    *("cloud-init.target", "cloud-init.service", "cloud-init-local.service"),
    *("cloud-init-main.service", "cloud-init-network.service"),
    *("cloud-config.service", "cloud-final.service"),
)
# All that starts on a stand-in which is this machine, besides what the stack enables.
_NEEDED = {
    *("systemd-journald.service", "systemd-journald.socket", "systemd-journald-dev-log.socket"),
    *("systemd-tmpfiles-setup.service", "dbus.socket", "dbus.service"),
}
# Scripts may have run before the boot, so it must not clear /tmp, where the project may be too.
_ONLY_RUN = "[Service]\nExecStart=\nExecStart=systemd-tmpfiles --create --prefix=/run\n"
# A generator of this machine makes its units, but adds none of them to a target.
_TAMED = """\
#!/bin/sh
own=$1/.$$
mkdir "$own" && {program} "$own" "$own" "$own"
rm -rf "$own"/*.target.*; cp -a "$own/." "$1"; rm -rf "$own"
"""


def mask_unfit() -> None:
    """From inside a stand-in, mask for this boot the units that no stand-in can run."""
    for name in _MASKED:
        _mask(f"{_UNITS}/{name}")


class OwnServices:
    """All that makes this machine's own services start. It is listed outside the stand-ins."""

    def __init__(self) -> None:
        enabled = glob.glob("/etc/systemd/system/*.target.*/*")
        aliases = filter(_is_alias, glob.glob("/etc/systemd/system/*"))
        self._enabled = [p for p in (*enabled, *aliases) if os.path.basename(p) not in _NEEDED]
        self._scripts = glob.glob("/etc/rc[2-5S].d/S*")
        self._wanted = {
            os.path.relpath(path, f"{top}/system")
            for top in _INSTALLED
            for path in glob.glob(f"{top}/system/*.target.*/*")
            if os.path.basename(path) not in _NEEDED and not path.endswith(".conf")
        }
        self._generators = {
            os.path.basename(path): path
            for top in (*_INSTALLED, "/etc/systemd")
            for path in glob.glob(f"{top}/system-generators/*")
        }

    def disable(self) -> None:
        """From inside a new stand-in, disable them, so that the stack can enable its own."""
        for path in self._enabled:
            Path(path).unlink(missing_ok=True)
        for folder, name in map(os.path.split, self._scripts):
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{folder}/{name}", f"{folder}/K{name[1:]}")

    def mask(self) -> None:
        """From inside a stand-in, keep from this boot what starts without being enabled."""
        for name in (*self._wanted, "tmp.mount"):
            _mask(f"{_UNITS}/{name}")
        _write(f"{_UNITS}/systemd-tmpfiles-setup.service.d/formup.conf", _ONLY_RUN, 0o644)
        for name, path in self._generators.items():
            if not name.startswith("systemd-") and shutil.which(path):
                _write(f"{_GENERATORS}/{name}", _TAMED.format(program=shlex.quote(path)), 0o755)
            elif name != "systemd-sysv-generator":  # The others are about disks and consoles.
                _mask(f"{_GENERATORS}/{name}")
        if os.path.isdir(lingering_users := "/var/lib/systemd/linger"):
            linux.mount("tmpfs", lingering_users, "mode=755")


def _is_alias(path: str) -> bool:
    """Return whether a link gives a unit a second name, which counts as enabling it."""
    names = (os.path.basename(path), "null")
    return os.path.islink(path) and os.path.basename(os.readlink(path)) not in names


def _mask(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(os.devnull, path)


def _write(path: str, text: str, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_text(text)
    os.chmod(path, mode)
