"""The first thing that a node reads: finds the runner in the cache, or asks for it."""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Optional


def find_home(given: "Optional[bytes]") -> bytes:
    """A private directory. One that exists goes first, so that the journal never moves."""
    homes = [given] if given else []
    if not given:
        homes = [os.path.expanduser(b"~/.formup"), b"/var/tmp/formup-%d" % os.geteuid()]
    problems = []
    for home in sorted(filter(os.path.isabs, homes), key=lambda home: not os.path.isdir(home)):
        try:
            if not os.path.isdir(home):
                os.makedirs(home, 0o700, exist_ok=True)
            if os.lstat(home).st_uid == os.geteuid():
                return home
            problems.append("%s belongs to another user" % os.fsdecode(home))
        except OSError as error:
            problems.append("cannot create %s: %s" % (os.fsdecode(home), error.strerror))
    sys.exit("; ".join(problems))


class Modules:
    """Imports from bundles of modules, which are compiled once and cached by their hash."""

    def __init__(self, home: bytes) -> None:
        self.cache = home + b"/cache"
        self.code: "Dict[str, Any]" = {}

    def add(self, digest: str, fetch: "Callable[[], Dict[str, str]]") -> None:
        path = b"%s/%s-%x" % (self.cache, digest.encode(), sys.hexversion)
        try:
            with open(path, "rb") as cached:
                code = marshal.loads(cached.read())
        except (OSError, EOFError, ValueError, TypeError):
            code = {n: compile(s, n, "exec", optimize=2) for n, s in fetch().items()}
            draft = b"%s.%d" % (path, os.getpid())
            try:
                os.makedirs(self.cache, 0o700, exist_ok=True)
                with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(marshal.dumps(code))
                os.rename(draft, path)
            except OSError:
                pass  # A full disk only costs the next run the same time.
        self.code.update(code)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        spec = sys.modules["_frozen_importlib"].ModuleSpec
        return spec(name, self, is_package=True) if name in self.code else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        exec(self.code[module.__name__], module.__dict__)


def boot(digest: str, request: bytes, size: int, home: "Optional[bytes]") -> None:
    def fetch() -> "Any":
        os.write(1, request)
        return eval(sys.stdin.buffer.read(size))

    modules = Modules(find_home(home))
    modules.add(digest, fetch)
    sys.meta_path.insert(0, modules)
    from formup._runner.server import serve

    serve(os.path.dirname(modules.cache), modules)
