"""The directories that are the system's or a user's by their path alone, and are never purged."""

import re

# Only such a directory itself is shared. One inside it is usually a single program's.
_SHARED = r"""
    \. | \.\.(/\.\.)* | ~[^/]*(/\.\.)* | / | /home/[^/]+
    | (~[^/]*|/root|/home/[^/]+)/\.(config|local(/(share|state))?)
    | /(boot|dev|etc|home|media|mnt|opt|proc|root|run|snap|srv|sys|tmp|usr|usr/local|var)
    | /var/(backups|cache|lib|local|lock|log|mail|opt|run|spool|tmp)
    | (/usr|/usr/local)?/(bin|etc|include|lib(32|64|x32|exec)?|sbin|share|src)(?<!local/bin)
    | /etc/(alternatives|apt|dbus-1|default|dnf|dpkg|init\.d|ld\.so\.conf\.d|network|pam\.d|pki
        |rc.\.d|security|selinux|ssh|ssl(/(certs|private))?|sysconfig|systemd(/(system|user))?|udev)
    | /etc/systemd/system/[^/]+\.target\.wants
    | (/usr)?/lib(64)?/(firmware|modules|python[\d.]*(/(dist|site)-packages)?|security|udev)
"""
# All that is inside these is the system's too.
_SHARED_TREES = r"""
    /(boot|proc|sys) | /var/lib/(apt|dnf|dpkg|rpm|systemd|formup-claims-\d+)
    | (/usr)?/lib/(systemd|sysimage|[^/]+-linux-(gnu|musl)[^/]*) | (.*/)?\.(ssh|gnupg)
"""
_PATTERN = "(?x)%s|(%s)(/.*)?" % (_SHARED, _SHARED_TREES)


def is_shared(path: str) -> bool:
    """Return whether a normalised path is such a directory."""
    return bool(re.fullmatch(_PATTERN, path))
