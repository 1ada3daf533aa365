"""What the hooks that run somebody else's tool have in common."""

import os

from formup._runner import disk
from formup._runner.context import Context, Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

# Installers put tools here, and neither sshd's PATH nor sudo's has these.
_ELSEWHERE = "/usr/local/bin:/opt/puppetlabs/bin:/opt/saltstack/salt:/snap/bin:~/.local/bin"
_MOST_NAMED = 3


def locate(context: Context, program: str, more: str = "") -> "Optional[bytes]":
    """Return the path of a program, from the PATH where installers put it or `more`, or None."""
    for directory in (context.variable("PATH") or os.defpath, _ELSEWHERE + more):
        for name in directory.split(":"):
            path = os.path.expanduser(("%s/%s" % (name or ".", program)).encode())
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return os.path.abspath(path)
    return None


def missing(context: Context, program: str, package: str) -> Failure:
    """Return the Failure for a program that is not installed."""
    message = "%s is not on %s; install %s there, or set PATH in the task's 'env'"
    return Failure(message % (program, context.spool.node, package), 127)


def bundled_path(context: Context, digest: str, relative: str = "") -> str:
    """Return the path of a file in one of the task's bundles."""
    path = context.spool.bundles().path(digest, relative)
    if not os.path.lexists(path):
        raise Failure("the files that came with this task are gone from the node")
    return path.decode()


class Tool:
    """One run of a program, with a private directory that is gone afterwards."""

    def __init__(self, context: Context, program: str, package: str) -> None:
        self._context = context
        self._changed_before = context.changed
        self._program = locate(context, program) or b""
        if not self._program:
            raise missing(context, program, package)
        self._directory = context.file("tool-" + os.urandom(4).hex()).decode()
        self.outputs = context.outputs_directory().decode()

    def __enter__(self) -> "Tool":
        os.mkdir(self._directory.encode(), 0o700)
        return self

    def __exit__(self, *_: object) -> None:
        disk.remove(self._directory.encode())

    def path(self, name: str) -> str:
        """Return the path of a file in the private directory."""
        return self._directory + "/" + name

    def write(self, name: str, content: "Any") -> str:
        """Write a file in the private directory, and return its path.

        Anything but text is written as JSON, which YAML's readers take too.
        """
        import json

        path = self.path(name).encode()
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        with os.fdopen(disk.create(path), "wb") as file:
            file.write(text.encode())
        return self.path(name)

    def read(self, name: str) -> str:
        """Return the text of a file in the private directory, or ""."""
        return disk.read(self.path(name).encode())

    def variables(self) -> "Dict[str, str]":
        """Return what a script finds in FORMUP_*, under names that suit a tool."""
        found = {"formup_outputs": self.outputs, "formup_work": self._context.spool.work.decode()}
        for name in ("node", "address", "primary", "primary_address", "action"):
            found["formup_" + name] = self._context.variable("FORMUP_" + name.upper())
        return found

    def run(
        self, arguments: "List[str]", env: "Dict[str, str]", sink: "Optional[Any]" = None
    ) -> int:
        """Run the program in a UTF-8 locale, and return its exit code."""
        context = self._context
        locale = context.variable("LC_ALL") or context.variable("LANG")
        if "utf8" not in locale.lower().replace("-", ""):
            env = dict(env, LC_ALL="C.UTF-8")
        # Until the tool says otherwise, it may have changed something.
        context.changed = not context.dry
        argv = [self._program] + [word.encode() for word in arguments]
        return context.execute(argv, {k.encode(): v.encode() for k, v in env.items()}, sink)

    def conclude(self, changes: "List[Tuple[str, str]]") -> None:
        """Record whether the tool has changed the node, given the name and path of each change.

        Writing an output does not count.
        """
        names = [name for name, path in changes if self.outputs not in path]
        report(self._context, names)
        self._context.changed = self._changed_before or bool(names)


def report(context: Context, changes: "List[str]") -> None:
    """Raise Failure if a dry run has found changes, since those are drift."""
    if context.dry and changes:
        raise Failure("would change " + listed(changes))


def listed(names: "List[str]") -> str:
    """Return the first few names for a message, and the number of the rest."""
    names = list(dict.fromkeys(names))
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (" and %d more" % rest if rest > 0 else "")


def one_line(text: object) -> str:
    """Return a text as one short line, for a message."""
    words = " ".join(str(text).split())
    # Cutting inside a word could leave half a secret, which no mask would find.
    return words if len(words) <= 400 else words[:400].rpartition(" ")[0] + " ..."
