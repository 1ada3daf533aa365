"""Imports the runner and its hooks from archives, which are compiled once and cached by digest.

An archive maps the names of modules to their text or their marshalled bytecode. The loader executes
this module before any other can be imported.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def find_home(given: bytes) -> bytes:
    """Return formup's private directory on this node, or exit with the reason that there is none.

    One that exists goes first, so that the journal never moves.
    """
    usual = [os.path.expanduser(b"~/.formup"), b"/var/tmp/formup-%d" % os.geteuid()]
    homes = [given] if given else [home for home in usual if os.path.isabs(home)]
    problems = []
    for home in sorted(homes, key=lambda home: not os.path.isdir(home)):
        try:
            if not os.path.isdir(home):
                os.makedirs(home, 0o700, exist_ok=True)
            if os.lstat(home).st_uid == os.geteuid():
                return home
            problems.append("%s belongs to another user" % os.fsdecode(home))
        except OSError as error:
            problems.append("cannot create %s: %s" % (os.fsdecode(home), error.strerror))
    sys.exit("; ".join(problems))


class CodeImporter:
    """An import hook, for `sys.meta_path`, that serves the modules of archives."""

    def __init__(self, home: bytes) -> None:
        self.home = home
        self.code: "Dict[str, Any]" = {}

    def add(self, digest: str, archive: "Dict[str, Any]") -> None:
        """Make an archive importable, from the cache if it is there."""
        version = sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
        path = "/cache/%s-%s" % (digest, version.hex())
        try:
            with open(self.home + path.encode(), "rb", buffering=0) as cached:
                self.code.update(marshal.loads(cached.read()))
        except (OSError, EOFError, ValueError, TypeError):
            self.store(path, archive)

    def store(self, path: str, archive: "Dict[str, Any]") -> None:
        """Compile an archive, make it importable, and cache it at `path` in the home."""
        code = {
            name: module
            if isinstance(module, bytes)
            else marshal.dumps(compile(module, name, "exec", optimize=2))
            for name, module in archive.items()
        }
        self.code.update(code)
        final = self.home + path.encode()
        draft = b"%s.%d" % (final, os.getpid())
        try:
            os.makedirs(os.path.dirname(final), 0o700, exist_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(marshal.dumps(code))
            os.rename(draft, final)
        except OSError:
            pass  # Without the cache, the next run only has to compile it again.

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        """Offer to load a module, if an archive has it."""
        spec = sys.modules["_frozen_importlib"].ModuleSpec
        return spec(name, self, is_package=True) if name in self.code else None

    def create_module(self, spec: object) -> None:
        """Leave it to Python to make the module's object."""
        return

    def exec_module(self, module: "Any") -> None:
        """Run a module's bytecode."""
        exec(marshal.loads(self.code[module.__name__]), module.__dict__)


def start(archive: "Dict[str, Any]", uncached: str, home: bytes, settings: "Any") -> None:
    """Install the importer, and serve the controller. The loader calls this.

    `uncached` is where the archive belongs in the cache, if it did not come from there.
    """
    modules = CodeImporter(find_home(home))
    if uncached:
        modules.store(uncached, archive)
    else:
        modules.code.update(archive)
    sys.meta_path.insert(0, modules)
    from formup._runner.server import serve

    if settings["is_remote"]:
        from formup._runner.logind import leave_session

        settings["ends_with_login"] = leave_session([modules.code, "", home, settings])
    serve(modules.home, modules.add, settings)
