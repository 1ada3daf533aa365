"""What an entry of the `files` hook asks for, and whether the node has it.

An entry has a `path` and a `kind`: file, directory, link or absent. One that comes from a source
directory also has that directory's path on the node, as `root`.
"""

import hashlib
import os
import stat

from formup._runner.context import Context, Failure
from formup._runner.uploads import holds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Container, Dict, List, Optional, Tuple

    Entry = Dict[str, Any]

# With an ACL, the group's bits are the most that any named user or group has.
READ_BY_OTHERS = 0o044


def locate(path: str) -> bytes:
    """Return the one spelling of a path. `..` stays, since a link before it decides its meaning."""
    given = os.path.expanduser(path.encode())
    names = b"/".join(name for name in given.split(b"/") if name not in (b"", b"."))
    return b"/" + names if given.startswith(b"/") else names or b"."


def shown(path: bytes) -> str:
    """Return a path as text for a message."""
    return path.decode("utf-8", "replace")


def parents(path: bytes) -> "List[bytes]":
    """Return the directories that a located path names on its way, the outermost first."""
    names = path.split(b"/")
    return [b"/".join(names[:count]) for count in range(1 if names[0] else 2, len(names))]


def is_within(path: bytes, places: "Container[bytes]") -> bool:
    """Return whether a path is one of these places, or below one."""
    return bool(places) and any(each in places for each in (path, *parents(path)))


def status_of(path: bytes) -> "Optional[os.stat_result]":
    """Return the status of what a path leads to, or None if there is nothing."""
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def fingerprint(entry: "Entry") -> "Tuple[Any, ...]":
    """Return the entry's kind, followed by whatever tells its content from any other."""
    if entry["kind"] == "link":
        return ("link", entry["target"].encode())
    if entry["kind"] != "file":
        return (entry["kind"],)
    if "data" in entry:
        return ("file", len(entry["data"]), hashlib.sha256(entry["data"]).hexdigest())
    return ("file", entry["size"], entry["sha256"])


def has_fingerprint(context: Context, path: bytes, expected: "Tuple[Any, ...]") -> bool:
    """Return whether the path itself is as expected. A link is not followed."""
    if os.path.islink(path):
        return expected == ("link", os.readlink(path))
    if expected[0] == "file":
        return holds(path, expected[1], expected[2], context.check_deadline)
    return expected[0] == "directory" and os.path.isdir(path)


def has_content(context: Context, path: bytes, old: os.stat_result, entry: "Entry") -> bool:
    """Return whether a file, whose status is `old`, has the entry's content."""
    if "data" not in entry:
        return holds(path, entry["size"], entry["sha256"], context.check_deadline)
    if old.st_size != len(entry["data"]):
        return False
    with open(path, "rb") as file:
        return bool(file.read() == entry["data"])


def mode_of(entry: "Entry", old: "Optional[os.stat_result]") -> int:
    """Return the mode that a path is to have.

    Without a given mode a file keeps its own, but it becomes a program when its source does.
    """
    if "mode" in entry or not old:
        return int(entry["mode"] if "mode" in entry else entry["new_mode"])
    mode = stat.S_IMODE(old.st_mode)
    if entry.get("executable"):
        return mode if mode & 0o111 else mode | (mode & 0o444) >> 2
    return mode & ~0o111 if entry.get("was_executable") else mode


def owner_of(entry: "Entry", old: "Optional[os.stat_result]") -> "Tuple[int, int]":
    """Return the ids of the owner and the group, with -1 for one that nothing decides."""
    ids = [old.st_uid, old.st_gid] if old else [-1, -1]
    for index, key in enumerate(("owner", "group")):
        name = entry.get(key)
        if name is not None:
            import grp
            import pwd

            try:
                lookup = (pwd.getpwnam, grp.getgrnam)[index]
                ids[index] = int(name) if name.isdigit() else int(lookup(name)[2])
            except KeyError:
                message = "the %s '%s' of %s does not exist on the node"
                raise Failure(message % (key, name, entry["path"])) from None
    return ids[0], ids[1]


def fail_with(context: Context, problems: "List[str]") -> None:
    """Raise the first of any problems, and log them all."""
    if len(problems) > 1:
        context.log("".join(problem + "\n" for problem in problems).encode())
    if problems:
        more = " (and %d more)" % (len(problems) - 1) if len(problems) > 1 else ""
        raise Failure(problems[0] + more)
