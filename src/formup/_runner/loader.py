"""The first thing that a node reads: finds the runner in the cache, or asks for it.

This file alone is compiled at every login, so it does no more than that.
"""

import gc
import marshal
import os
import sys


def boot(digest: str, request: bytes, home: bytes, settings: object) -> None:
    """Start the runner with this digest. If it is not cached, write `request` and read it in."""
    gc.set_threshold(50_000)
    version = sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
    path = "/cache/%s-%s" % (digest, version.hex())
    try:
        fd = os.open(os.path.expanduser(home or b"~/.formup") + path.encode(), os.O_RDONLY)
        status = os.fstat(fd)
        size = status.st_size if status.st_uid == os.geteuid() else 0  # Trust no other user's.
        archive = marshal.loads(os.read(fd, size))
        os.close(fd)
        path = ""
    except (OSError, EOFError, ValueError, TypeError):
        os.write(1, request + version)
        archive = marshal.load(sys.stdin.buffer)
    code = archive["formup._runner.modules"]
    exec(marshal.loads(code) if isinstance(code, bytes) else code, globals())
    globals()["start"](archive, path, home, settings)
