"""A detached process that carries attempts, so that they outlive the connection."""

import marshal
import os
import select
import time

from formup._runner import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable, Optional, Set

    from formup._runner.modules import CodeImporter
    from formup._runner.spool import Spool

_SYNC_AFTER = 0.2


class AttemptWorker:
    """The server's end. A worker serves many attempts in turn: a fork costs more than most."""

    def __init__(
        self, spool: "Spool", modules: "CodeImporter", foreign_fds: "Iterable[int]"
    ) -> None:
        requests, self.requests = os.pipe()
        results_in, results = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                _detach([self.requests, results_in, *foreign_fds])
                _work(spool, modules, wire.PipeReader(requests), results)
            finally:
                os._exit(0)
        os.close(requests)
        os.close(results)
        self.results = wire.PipeReader(results_in)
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


def _work(spool: "Spool", modules: "CodeImporter", requests: wire.PipeReader, results: int) -> None:
    """Ends, by an exception, only between attempts, once the server is gone."""
    from formup._runner.attempt import AttemptRunner

    while True:
        for body in requests.read():
            request = marshal.loads(body)
            attempt = AttemptRunner(spool, request["attempt"], request["job"])
            try:
                if request["hook"]:
                    modules.add(*request["hook"])
                result = attempt.settle(request["start"])
            except Exception as error:
                message = "the runner failed: %s: %s" % (type(error).__name__, error)
                result = {"status": "unknown", "message": message, "changed": True}
            reply = wire.sized(marshal.dumps(result))
            # The controller stores a result before it asks for the next unit. Unless that request
            # comes at once, the journal's copy may be the only one, and has to reach the disk.
            try:
                if len(reply) > select.PIPE_BUF:  # The write could block for long.
                    attempt.secure()
                wire.write_all(results, reply)
            except OSError:
                pass
            followed = _is_followed(requests.fd, _SYNC_AFTER)
            while not followed and not attempt.secure():
                time.sleep(_SYNC_AFTER)  # The disk is full.
                followed = _is_followed(requests.fd, 0)
            spool.journal.let_go()


def _is_followed(requests: int, patience: float) -> bool:
    poll = select.poll()
    poll.register(requests, select.POLLIN)
    return poll.poll(patience * 1000) == [(requests, select.POLLIN)]
