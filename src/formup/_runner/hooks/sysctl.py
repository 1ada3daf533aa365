"""Sets kernel parameters, and writes each to a file of its own for the next boot."""

import os

from formup._runner.context import Context, Failure
from formup._runner.hooks.marked_files import MarkedFiles
from formup._runner.hooks.system import System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

_SWAPPED = str.maketrans("./", "/.")


def run(context: Context, args: "Dict[str, Any]") -> None:
    """Set all of the values, or none of them if the kernel refuses one."""
    system = System(context)
    shared = [name for name, _ in args["values"] if system.is_stand_in and not _is_own(name)]
    if shared:
        context.not_rehearsed("setting " + ", ".join(map(_with_doubt, shared)))
    before: "List[Tuple[str, str]]" = []

    def put_back() -> None:
        for name, value in reversed(before):
            _write(name, value)

    with system.all_or_nothing(put_back):
        for name, value in args["values"]:
            if name not in shared:
                _set(system, name, value, before)
    # Files are read in the order of their names and the last counts, so these come after all that
    # start with a number. Among those is 99-sysctl.conf, which is a link to /etc/sysctl.conf.
    files = {
        "zz-formup-%s.conf" % name.replace("/", "_"): "%s = %s\n" % (name, value)
        for name, value in args["values"]
    }
    MarkedFiles(system, args["owner"], args["is_secret"]).keep_only("/etc/sysctl.d", files)
    system.conclude()


def _set(system: System, name: str, value: str, before: "List[Tuple[str, str]]") -> None:
    """Set a parameter unless it has the value, and add what it had to `before`."""
    old = _read(name)
    if _words(old) != _words(value) and system.must_mend(
        "%s is %s" % (name, " ".join(old.split()))
    ):
        try:
            _write(name, value)
        finally:
            # Of several numbers, the kernel takes those before the one that it refuses.
            new = _read(name)
            if new != old:
                before.append((name, old))
        if _words(new) != _words(value):
            message = "the kernel makes '%s' of %s = %s, which would always be drift; write that"
            raise Failure(message % (" ".join(new.split()), name, value))


def _path(name: str) -> str:
    return "/proc/sys/" + name.translate(_SWAPPED)


def _is_own(name: str) -> bool:
    """Return whether a stand-in has this parameter to itself, in its network namespace."""
    return name.startswith("net.") and os.access(_path(name), os.W_OK)


def _with_doubt(name: str) -> str:
    """Return a name for a rehearsal's list. The node's kernel may have one that this one lacks."""
    return name if os.path.exists(_path(name)) else name + " (unknown here: check its spelling)"


def _read(name: str) -> str:
    try:
        with open(_path(name), "rb") as file:
            return file.read().decode("utf-8", "replace").strip()
    except FileNotFoundError:
        remedy = "correct the name, or first load the module that has it with 'modules'"
        raise Failure("this kernel has no %s; %s" % (name, remedy)) from None
    except OSError as error:
        raise Failure("cannot read %s: %s" % (name, error.strerror)) from None


def _write(name: str, value: str) -> None:
    try:
        with open(_path(name), "wb", buffering=0) as file:
            file.write(value.encode() + b"\n")
    except OSError as error:
        raise Failure("cannot set %s to %s: %s" % (name, value, error.strerror)) from None


def _words(value: str) -> "List[str]":
    """Return a value's words as the kernel gives them back, which has tabs and no hexadecimal."""
    return [_decimal(word) for word in value.split()]


def _decimal(word: str) -> str:
    try:
        return str(int(word, 0))
    except ValueError:
        return word
