"""File operations that are private by default, and durable on request."""

import errno
import os

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def describe(error: OSError) -> str:
    """Return an OSError as a message for the user, with a remedy if the disk is full."""
    name = error.filename2 or error.filename
    name = name.decode("utf-8", "replace") if isinstance(name, bytes) else name
    remedy = "; free some space on the node" if error.errno in NO_ROOM else ""
    return "%s%s%s" % ("%s: " % name if name else "", error.strerror or error, remedy)


def read(path: bytes) -> str:
    """Return the stripped text of a small file, or "" if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("utf-8", "replace").strip()
    except OSError:
        return ""


def create(path: bytes, flags: int = os.O_TRUNC) -> int:
    """Open a file that only this user can read, making it if need be, and return the descriptor."""
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)


def sync_path(path: bytes) -> None:
    """Flush a file or a directory to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def replace(path: bytes, data: bytes) -> None:
    """Give one of the runner's own files new content, durably and all at once."""
    with os.fdopen(create(path + b".new"), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.rename(path + b".new", path)
    sync_path(os.path.dirname(path))


def remove(path: bytes) -> None:
    """Remove a file or a tree, without following links."""
    try:
        os.unlink(path)
    except (IsADirectoryError, PermissionError):
        if os.path.islink(path) or not os.path.isdir(path):
            raise
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(path + b"/" + name)
        os.rmdir(path)
