"""A detached process that runs attempts, so that they outlive the link.

It has a session of its own, and holds none of the link's descriptors. When the link is lost the
runner ends, but its workers finish their attempts and write the results to the journal. The next
runner's workers find them there.
"""

import marshal
import os
import select
import time

from formup._runner import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterable, Optional, Set

    from formup._runner.spool import Spool

    LoadCode = Callable[[str, Dict[str, Any]], None]  # makes a hook's archive importable

_SYNC_AFTER = 0.2


class AttemptWorker:
    """The runner's handle on a worker process, which making this object forks.

    A worker serves many attempts in turn, since a fork costs more than most of them do.
    """

    def __init__(self, spool: "Spool", load_code: "LoadCode", foreign_fds: "Iterable[int]") -> None:
        requests, self.requests = os.pipe()
        results_in, results = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                _detach([self.requests, results_in, *foreign_fds])
                _work(spool, load_code, wire.PipeReader(requests), results)
            finally:
                os._exit(0)
        os.close(requests)
        os.close(results)
        self.results = wire.PipeReader(results_in)
        self.request: "Optional[Dict[str, Any]]" = None
        self.hooks: "Set[str]" = set()  # those whose code it has been given

    def take(self, request: "Dict[str, Any]") -> None:
        """Give the worker a `run` request. It is busy until `request` is None again."""
        self.request = request
        wire.write_all(self.requests, wire.sized(marshal.dumps(request)))


def _detach(fds: "Iterable[int]") -> None:
    """Leave the runner's session and close these descriptors, so the link's end ends no work."""
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    for fd in (null, *fds):
        os.close(fd)


def _work(spool: "Spool", load_code: "LoadCode", requests: wire.PipeReader, results: int) -> None:
    """Run attempts as they are requested.

    It ends, by EOFError, once the runner is gone, and so only between attempts.
    """
    from formup._runner.attempt import AttemptRunner

    while True:
        for body in requests.read():
            request = marshal.loads(body)
            attempt = AttemptRunner(spool, request["attempt"], request["job"])
            try:
                if request["hook"]:
                    load_code(*request["hook"])
                result = attempt.run_or_collect(request["start"])
            except Exception as error:
                message = "the runner failed: %s: %s" % (type(error).__name__, error)
                result = {"status": "unknown", "message": message, "changed": True}
            reply = wire.sized(marshal.dumps(result))
            # The controller stores a result before it asks for the next unit. Unless that request
            # comes at once, the journal's copy may be the only one, and has to reach the disk.
            try:
                if len(reply) > select.PIPE_BUF:  # The write could block for long.
                    attempt.make_durable()
                wire.write_all(results, reply)
            except OSError:
                pass
            has_next = _has_next_request(requests.fd, _SYNC_AFTER)
            while not has_next and not attempt.make_durable():
                time.sleep(_SYNC_AFTER)  # The disk is full.
                has_next = _has_next_request(requests.fd, 0)
            spool.journal.unlock()


def _has_next_request(requests: int, patience: float) -> bool:
    poll = select.poll()
    poll.register(requests, select.POLLIN)
    return poll.poll(patience * 1000) == [(requests, select.POLLIN)]
