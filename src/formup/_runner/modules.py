"""Imports the runner and its hooks from bundles, which are compiled once and cached by hash.

A bundle maps the names of modules to their text or their marshalled bytecode.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict


def find_home(given: bytes) -> bytes:
    """A private directory. One that exists goes first, so that the journal never moves."""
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
    def __init__(self, home: bytes) -> None:
        self.home = home
        self.code: "Dict[str, Any]" = {}

    def add(self, digest: str, bundle: "Dict[str, Any]") -> None:
        version = sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
        path = "/cache/%s-%s" % (digest, version.hex())
        try:
            with open(self.home + path.encode(), "rb", buffering=0) as cached:
                self.code.update(marshal.loads(cached.read()))
        except (OSError, EOFError, ValueError, TypeError):
            self.store(path, bundle)

    def store(self, path: str, bundle: "Dict[str, Any]") -> None:
        code = {
            name: module
            if isinstance(module, bytes)
            else marshal.dumps(compile(module, name, "exec", optimize=2))
            for name, module in bundle.items()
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
            pass  # A full disk only costs the next run the same time.

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        spec = sys.modules["_frozen_importlib"].ModuleSpec
        return spec(name, self, is_package=True) if name in self.code else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        exec(marshal.loads(self.code[module.__name__]), module.__dict__)


def start(bundle: "Dict[str, Any]", uncached: str, home: bytes, settings: "Any") -> None:
    """`uncached` is where the bundle belongs in the cache, if it did not come from there."""
    modules = CodeImporter(find_home(home))
    if uncached:
        modules.store(uncached, bundle)
    else:
        modules.code.update(bundle)
    sys.meta_path.insert(0, modules)
    from formup._runner.server import serve

    serve(modules, settings)
