"""The runner and its hooks, as the text that goes to a node."""

import functools
import hashlib
from pathlib import Path

_ROOT = Path(__file__).parent.parent / "_runner"
_PACKAGE = "formup._runner"


def _digest(sources: dict[str, str]) -> str:
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:24]


@functools.cache
def runner() -> tuple[str, bytes]:
    """The digest and text of all but the loader and the hooks."""
    sources = {"formup": "", _PACKAGE: "", f"{_PACKAGE}.hooks": ""}
    for path in sorted(_ROOT.glob("*.py")):
        if path.stem not in ("__init__", "loader"):
            sources[f"{_PACKAGE}.{path.stem}"] = path.read_text("utf-8")
    return _digest(sources), ascii(sources).encode()


@functools.cache
def hook(name: str) -> tuple[str, dict[str, str]]:
    sources = {f"{_PACKAGE}.hooks.{name}": (_ROOT / "hooks" / f"{name}.py").read_text("utf-8")}
    return _digest(sources), sources


@functools.cache
def loader(request: bytes, home: bytes | None) -> bytes:
    """A program that starts the runner, and writes `request` if it needs the runner's text."""
    digest, text = runner()
    call = f"boot({digest!r}, {request!r}, {len(text)}, {home!r})\n"
    return (_ROOT / "loader.py").read_bytes() + call.encode()


def python_arguments(program: bytes) -> list[str]:
    """Make Python read `program` from its input. No shell treats any of this text specially."""
    return ["-I", "-S", "-c", f"import sys;exec(sys.stdin.buffer.read({len(program)}))"]
