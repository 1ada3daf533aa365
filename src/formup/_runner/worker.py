"""A detached process that carries attempts, so that they outlive the connection."""

import marshal
import os

from formup._runner import wire
from formup._runner.attempt import settle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable, Optional, Set

    from formup._runner.loader import Modules
    from formup._runner.spool import Spool


class Worker:
    """The server's end. A worker serves many attempts in turn: a fork costs more than most."""

    def __init__(self, spool: "Spool", modules: "Modules", foreign_fds: "Iterable[int]") -> None:
        requests, self.requests = os.pipe()
        results_in, results = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                _detach([self.requests, results_in, *foreign_fds])
                _work(spool, modules, wire.Reader(requests), results)
            finally:
                os._exit(0)
        os.close(requests)
        os.close(results)
        self.results = wire.Reader(results_in)
        self.request: "Optional[Dict[str, Any]]" = None
        self.hooks: "Set[str]" = set()  # those that it has been given

    def take(self, request: "Dict[str, Any]") -> None:
        self.request = request
        wire.write_all(self.requests, wire.sized(marshal.dumps(request)))


def _detach(fds: "Iterable[int]") -> None:
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    for fd in (null, *fds):
        os.close(fd)


def _work(spool: "Spool", modules: "Modules", requests: wire.Reader, results: int) -> None:
    """Ends, by an exception, only between attempts, once the server is gone."""
    while True:
        for body in requests.read():
            request = marshal.loads(body)
            try:
                if request["hook"]:
                    modules.add(request["hook"][0], request["hook"][1].copy)
                _enter(request["work"])
                result = settle(spool, request["attempt"], request["job"], request["start"])
            except Exception as error:
                message = "the runner failed: %s: %s" % (type(error).__name__, error)
                result = {"status": "unknown", "message": message, "changed": True}
            wire.write_all(results, wire.sized(marshal.dumps(result)))


def _enter(work: bytes) -> None:
    """An earlier script may have removed or replaced the directory."""
    try:
        os.chdir(work)
    except FileNotFoundError:
        os.mkdir(work, 0o755)
        os.chdir(work)
