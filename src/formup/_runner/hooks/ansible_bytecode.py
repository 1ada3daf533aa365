"""Spares Ansible's modules the compiling, which is half of what a task costs a node.

A module arrives as a script with a ZIP of sources in it, and Python compiles those anew for every
task. It prefers bytecode beside a source, and passes over that of another Python. So adding the
bytecode changes nothing but the time.
"""

import base64
import functools
import importlib.util
import io
import marshal
import re
import sys
import zipfile

# From ansible-core 2.19 on it has the second name. A task's own arguments never start a line.
_ARCHIVE = re.compile(rb"^ *(?:ZIPDATA = |zip_data=)[\x22\x27]+(UEsDB[\w+/=]+)", re.MULTILINE)
_WRAPPER = b"def _ansiballz_main("
# These flags say that no source need be compared with it, so its hash may be left empty (PEP 552).
_HEADER = importlib.util.MAGIC_NUMBER + b"\1\0\0\0" + bytes(8)


def with_bytecode(script: bytes) -> bytes:
    """Return a module's script with bytecode in its archive, and any other input as it is."""
    is_module = sys.version_info >= (3, 7) and _WRAPPER in script
    found = _ARCHIVE.search(script) if is_module else None
    if not found:
        return script
    return script[: found.start(1)] + _completed(found.group(1)) + script[found.end(1) :]


@functools.lru_cache(maxsize=8)
def _completed(encoded: bytes) -> bytes:
    """Add the bytecode of each source to an archive in base64."""
    try:
        file = io.BytesIO(base64.b64decode(encoded))
        with zipfile.ZipFile(file, "a") as archive:
            for name in [name for name in archive.namelist() if name.endswith(".py")]:
                archive.writestr(name + "c", _bytecode(name, archive.read(name)))
    except (SyntaxError, ValueError, zipfile.BadZipFile):
        return encoded  # It may be for a newer Python, and Ansible has the words for any fault.
    return base64.b64encode(file.getvalue())


@functools.lru_cache(maxsize=256)
def _bytecode(name: str, source: bytes) -> bytes:
    return _HEADER + marshal.dumps(compile(source, name, "exec", dont_inherit=True))
