"""Does what a joint job's program asks of this node: runs a command, or moves part of a file.

The reply is the attempt's log, which a new link or a later run can fetch again.
"""

import os
import pwd

from formup._runner import disk, logs
from formup._runner.context import Context, Failure
from formup._runner.hooks.ansible_bytecode import with_bytecode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

_OTHER_USER = b"other user\n"


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Carry a request out. The reply's first line tells what follows."""
    if args["as"] not in ("", _user()):
        context.log(_OTHER_USER)
        return
    _enter(args["folder"])
    if "command" in args:
        _command(context, os.fsencode(args["command"]), with_bytecode(args["data"]))
    elif "write" in args:
        _write(os.fsencode(args["write"]), args["offset"], args["data"])
    else:
        with open(os.fsencode(args["read"]), "rb") as file:
            file.seek(args["offset"])
            context.log(b"piece\n" + file.read(args["size"]))


def _user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return ""


def _enter(folder: str) -> None:
    """Change to the folder, or to where a command over SSH would start: the login user's home."""
    for path in (folder, "~" + os.environ.get("SUDO_USER", ""), "~", "/"):
        try:
            os.chdir(os.path.expanduser(path))
            return
        except OSError:
            continue


def _command(context: Context, command: bytes, data: bytes) -> None:
    """Run a command on this input. Reply with its status and its two streams, or their file."""
    streams: "List[List[bytes]]" = [[], []]
    path = context.file("input")
    with os.fdopen(disk.create(path), "r+b") as stdin:
        os.unlink(path)
        stdin.write(data)
        stdin.seek(0)
        try:
            code = context.execute(
                [b"/bin/sh", b"-c", command],
                {},
                lambda piece, is_error: streams[is_error].append(piece),
                apart=True,
                stdin=stdin.fileno(),
            )
        except Failure as failure:
            code = failure.exit_code or 1
    output, errors = map(b"".join, streams)
    head = b"exit %d %d" % (code, len(output))
    if len(output) + len(errors) < logs.HEAD // 2:
        context.log(head + b"\n" + output + errors)
        return
    # A log keeps only the ends of so much.
    with os.fdopen(disk.create(context.file("streams")), "wb") as file:
        file.write(output + errors)
    context.log(head + b" in file\n" + context.file("streams"))


def _write(path: bytes, offset: int, data: bytes) -> None:
    """Write a piece of a file, which the first piece empties. A new one is private, as by sftp."""
    flags = os.O_WRONLY | os.O_CREAT | (0 if offset else os.O_TRUNC)
    with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)
