"""The runner and its hooks, in the form that goes to a node."""

import functools
import hashlib
import marshal
import re
from importlib.util import MAGIC_NUMBER
from pathlib import Path

_ROOT = Path(__file__).parent.parent / "_runner"
_PACKAGE = "formup._runner"
_HOOK_IMPORT = re.compile(r"from formup\._runner\.hooks(?:\.(\w+))? import (.+)")
# Every Python 3 reads this version of the format.
MARSHAL_VERSION = 2


def _digest(sources: dict[str, str]) -> str:
    return hashlib.sha256(marshal.dumps(sources, MARSHAL_VERSION)).hexdigest()[:24]


@functools.cache
def _runner() -> tuple[str, dict[str, str]]:
    sources = {"formup": "", _PACKAGE: "", f"{_PACKAGE}.hooks": ""}
    for path in sorted(_ROOT.glob("*.py")):
        if path.stem not in ("__init__", "loader"):
            sources[f"{_PACKAGE}.{path.stem}"] = path.read_text("utf-8")
    return _digest(sources), sources


def runner(bytecode_version: bytes) -> bytes:
    """All but the loader and the hooks. A Python like this one is spared compiling them."""
    return _encoded_runner(bytecode_version == MAGIC_NUMBER)


@functools.cache
def _encoded_runner(compiled: bool) -> bytes:
    bundle = {
        name: marshal.dumps(compile(text, name, "exec", optimize=2)) if compiled else text
        for name, text in _runner()[1].items()
    }
    return marshal.dumps(bundle, MARSHAL_VERSION)


@functools.cache
def hook(name: str) -> tuple[str, dict[str, str]]:
    sources: dict[str, str] = {}
    for module in (modules := [name]):
        text = (_ROOT / "hooks" / f"{module}.py").read_text("utf-8")
        sources[f"{_PACKAGE}.hooks.{module}"] = text
        for dotted, listed in _HOOK_IMPORT.findall(text):
            modules += sorted(set([dotted] if dotted else listed.split(", ")) - set(modules))
    # The runner decides the form of a cached hook, so another runner must not find it.
    return _digest(sources | {"": _runner()[0]}), sources


def loader(request: bytes, home: bytes, settings: dict[str, object]) -> bytes:
    """A program that starts the runner, and writes `request` if it needs the runner's text."""
    return _loader() + f"boot{(_runner()[0], request, home, settings)!a}\n".encode()


@functools.cache
def _loader() -> bytes:
    return (_ROOT / "loader.py").read_bytes()


def python_arguments(program: bytes) -> list[str]:
    """Make Python read `program` from its input. No shell treats any of this text specially."""
    return ["-I", "-S", "-c", f"import sys;exec(sys.stdin.buffer.read({len(program)}))"]
