"""Makes files what they should be. A write is atomic, and what is equal is left untouched."""

import os
import stat

from formup._runner import disk, wire
from formup._runner.context import Context, Failure
from formup._runner.disk import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

    Entry = Dict[str, Any]


def run(context: Context, args: "Dict[str, Any]") -> None:
    # A teardown is stored as JSON, which cannot hold bytes.
    for entry in args["files"]:
        if "text" in entry:
            entry["data"] = entry.pop("text").encode()
    if context.dry:
        _compare(context, args["files"])
        return
    for entry in args["files"]:
        context.heed_deadline()
        path = os.path.expanduser(entry["path"].encode())
        try:
            verb = _KINDS[entry["kind"]](context, path, entry)
        except OSError as error:
            error.filename = error.filename2 = None
            raise Failure("cannot change %s: %s" % (entry["path"], describe(error))) from None
        if verb:
            context.changed = True
            context.log(("%s %s\n" % (verb, entry["path"])).encode())


def _compare(context: Context, entries: "List[Entry]") -> None:
    problems = []
    for entry in entries:
        problem = _difference(context, os.path.expanduser(entry["path"].encode()), entry)
        if problem:
            problems.append("%s %s" % (entry["path"], problem))
    if len(problems) > 1:
        context.log("".join(problem + "\n" for problem in problems).encode())
    if problems:
        more = " (and %d more)" % (len(problems) - 1) if len(problems) > 1 else ""
        raise Failure(problems[0] + more)


def _difference(context: Context, path: bytes, entry: "Entry") -> "Optional[str]":
    kind = entry["kind"]
    if kind == "absent":
        return "exists" if os.path.lexists(path) else None
    if kind == "link":
        same = os.path.islink(path) and os.readlink(path) == entry["target"].encode()
        return None if same else "is not the link that was made"
    if not (os.path.isdir if kind == "directory" else os.path.isfile)(path):
        return "is missing"
    old = os.stat(path)
    if kind == "file" and not _is_equal(context, path, old, entry):
        return "has other content"
    if _owner(entry, old) != (old.st_uid, old.st_gid):
        return "has another owner or group"
    return "has another mode" if _mode(entry, old) != stat.S_IMODE(old.st_mode) else None


def _absent(context: Context, path: bytes, entry: "Entry") -> "Optional[str]":
    if not os.path.lexists(path):
        return None
    context.changed = True
    disk.remove(path)
    return "removed"


def _directory(context: Context, path: bytes, entry: "Entry") -> "Optional[str]":
    created = not os.path.isdir(path)
    if created:
        os.makedirs(path)
    adjusted = _adjust(path, os.stat(path), entry)
    return "created" if created else adjusted


def _link(context: Context, path: bytes, entry: "Entry") -> "Optional[str]":
    target = entry["target"].encode()
    if os.path.islink(path) and os.readlink(path) == target:
        return None
    draft = _draft(path)
    os.symlink(target, draft)
    try:
        os.rename(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    return "linked"


def _file(context: Context, path: bytes, entry: "Entry") -> "Optional[str]":
    # Writing through a link keeps it a link, as with /etc/resolv.conf.
    path = os.path.realpath(path) if os.path.islink(path) else path
    try:
        old: "Optional[os.stat_result]" = os.stat(path)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        raise Failure("cannot write %s: something other than a file is there" % entry["path"])
    if old and _is_equal(context, path, old, entry):
        return _adjust(path, old, entry)
    _replace(context, path, old, entry)
    return "updated" if old else "created"


def _is_equal(context: Context, path: bytes, old: os.stat_result, entry: "Entry") -> bool:
    if "data" not in entry:
        from formup._runner.uploads import holds

        return holds(path, entry["size"], entry["sha256"], context.heed_deadline)
    if old.st_size != len(entry["data"]):
        return False
    with open(path, "rb") as file:
        return bool(file.read() == entry["data"])


def _replace(
    context: Context, path: bytes, old: "Optional[os.stat_result]", entry: "Entry"
) -> None:
    uid, gid = _owner(entry, old)
    directory = os.path.dirname(path) or b"."
    if not os.path.isdir(directory):
        os.makedirs(directory, entry.get("parent_mode", 0o777))
    draft = _draft(path)
    fd = disk.create(draft, os.O_EXCL)
    try:
        _fill(context, fd, entry)
        new = os.fstat(fd)
        if uid not in (-1, new.st_uid) or gid not in (-1, new.st_gid):
            os.fchown(fd, uid, gid)
        os.fchmod(fd, _mode(entry, old))
        if old:
            _copy_attributes(path, fd, entry)
        os.fsync(fd)
        os.rename(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    finally:
        os.close(fd)
    context.changed = True
    disk.sync_path(directory)


def _fill(context: Context, fd: int, entry: "Entry") -> None:
    if "data" in entry:
        wire.write_all(fd, entry["data"])
        return
    if not os.path.exists(context.file(entry["sha256"])):
        raise Failure("%s changed on the node while it was being compared" % entry["path"])
    with open(context.file(entry["sha256"]), "rb") as upload:
        for block in iter(lambda: upload.read(1 << 20), b""):
            wire.write_all(fd, block)
            context.heed_deadline()


def _copy_attributes(path: bytes, fd: int, entry: "Entry") -> None:
    """Keep the SELinux label and, unless a mode is given, the ACL of the file being replaced."""
    for name in ("security.selinux", *(() if "mode" in entry else ("system.posix_acl_access",))):
        try:
            os.setxattr(fd, name, os.getxattr(path, name))
        except (OSError, AttributeError):
            pass  # There is none, or this system has no such thing.


def _adjust(path: bytes, old: os.stat_result, entry: "Entry") -> "Optional[str]":
    uid, gid = _owner(entry, old)
    mode = _mode(entry, old)
    if (uid, gid, mode) == (old.st_uid, old.st_gid, stat.S_IMODE(old.st_mode)):
        return None
    if (uid, gid) != (old.st_uid, old.st_gid):
        os.chown(path, uid, gid)
    os.chmod(path, mode)
    return "set the owner or mode of"


def _mode(entry: "Entry", old: "Optional[os.stat_result]") -> int:
    """Without a given mode a file keeps its own, but a program has to be executable."""
    if "mode" in entry or not old:
        return int(entry["mode" if "mode" in entry else "new_mode"])
    mode = stat.S_IMODE(old.st_mode)
    return mode | (mode & 0o444) >> 2 if entry.get("executable") and not mode & 0o111 else mode


def _owner(entry: "Entry", old: "Optional[os.stat_result]") -> "Tuple[int, int]":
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


def _draft(path: bytes) -> bytes:
    return os.path.join(os.path.dirname(path), b".formup-" + os.urandom(6).hex().encode())


_KINDS = {"absent": _absent, "directory": _directory, "link": _link, "file": _file}
