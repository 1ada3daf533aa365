"""What tells this machine from others."""

import os

from formup._runner import disk


def machine_id() -> str:
    """Return /etc/machine-id, or "" if there is none or systemd is to make one at the next boot."""
    text = disk.read(b"/etc/machine-id")
    return "" if text == "uninitialized" else text


def hostname() -> str:
    """Return the machine's own name."""
    return os.fsencode(os.uname().nodename).decode("utf-8", "replace")


def system() -> str:
    """Return a name for the running system.

    Clones differ in the boot id, containers in the rest.
    """
    words = [disk.read(b"/proc/sys/kernel/random/boot_id"), hostname()]
    for path in (b"/", b"/proc/self/ns/pid", b"/proc/self/ns/uts", b"/proc/self/ns/net"):
        try:
            status = os.stat(path)
        except OSError:
            continue
        words.append("%d:%d" % (status.st_dev, status.st_ino))
    return " ".join(words)
