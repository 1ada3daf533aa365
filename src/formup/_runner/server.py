"""Answers the controller on standard input and output. Workers do whatever takes time.

A request is a map with `op` and `id`. It gets any number of `data` frames and then one `reply` or
`error`, unless its id is 0. One that would start something with groups that the user no longer has
gets `outdated` instead. A `beat` frame goes out whenever nothing else has for a while.
"""

import marshal
import os
import select
import sys
import time

from formup._runner import disk, logs, machine, spool, wire
from formup._runner.claims import Claims
from formup._runner.groups import GroupWatcher
from formup._runner.worker import AttemptWorker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List

    from formup._runner.modules import CodeImporter
    from formup._runner.tunnel import Tunnel
    from formup._runner.uploads import Upload

    Request = Dict[str, Any]

LOG_POLL = 0.2
_PENDING = object()


def serve(modules: "CodeImporter", settings: "Dict[str, Any]") -> None:
    try:
        names = (settings[key] for key in ("stack", "node", "folder", "work"))
        place = spool.Spool(modules.home, *names)
    except OSError as error:
        sys.exit("cannot keep a journal: " + disk.describe(error))
    groups = GroupWatcher()
    if not settings["is_login"]:
        groups.take_missing()
    server = _Server(place, modules, groups, settings["heartbeat"], settings["is_alone"])
    try:
        server.greet()
        server.loop()
    except (EOFError, ConnectionError):
        server.leave()
        os._exit(0)


class _Server:
    def __init__(
        self,
        place: spool.Spool,
        modules: "CodeImporter",
        groups: GroupWatcher,
        heartbeat: float,
        is_alone: bool,
    ) -> None:
        self._spool = place
        self._groups = groups
        self._is_alone = is_alone
        self._modules = modules
        self._controller = wire.PipeReader(0)
        self._workers: "List[AttemptWorker]" = []
        self._tunnels: "Dict[int, Tunnel]" = {}
        self._uploads: "Dict[bytes, Upload]" = {}
        self._hooks: "Dict[str, Any]" = {}
        self._heartbeat = heartbeat
        self._last_sent = self._last_poll = time.monotonic()

    def greet(self) -> None:
        try:
            self._spool.prune()
        except OSError:
            pass  # Another runner is pruning too.
        greeting = {
            "contact": self._contact(),
            "python": os.fsencode(sys.executable),
            "work": self._spool.work,
            "attempts": self._spool.attempts(),
            "has_other_groups": self._groups.differ(),
            "lacks_groups": bool(self._groups.missing()),
        }
        self._send("reply", 0, greeting)

    def _contact(self) -> "Dict[str, Any]":
        return {
            "machine": {
                "id": machine.machine_id(),
                "home": self._modules.home.decode("utf-8", "replace"),
                "token": self._spool.token,
                "hostname": machine.hostname(),
            },
            "folder": self._spool.folder,
            "system": "" if self._is_alone else machine.system(),
            "uid": os.geteuid(),
            **Claims(self._spool, self._is_alone).look(),
        }

    def loop(self) -> None:
        while True:
            busy = [worker for worker in self._workers if worker.request]
            readers = [0, *(worker.results.fd for worker in busy)]
            for tunnel in self._tunnels.values():
                readers += [fd for fd in (tunnel.output, tunnel.errors) if fd >= 0]
            writers = [tunnel.input for tunnel in self._tunnels.values() if tunnel.unsent]
            pause = min(LOG_POLL, self._heartbeat) if busy else self._heartbeat / 2
            readable = select.select(readers, writers, [], pause)[0]
            for worker in busy:
                if worker.results.fd in readable:
                    self._hear_worker(worker)
            for number, tunnel in list(self._tunnels.items()):
                self._hear_tunnel(number, tunnel, readable)
            if 0 in readable:
                for body in self._controller.read():
                    self._answer(marshal.loads(body))
            self._poll_logs()
            self._beat()

    def leave(self) -> None:
        for upload in self._uploads.values():
            upload.close()
        for tunnel in self._tunnels.values():
            tunnel.flush()

    def _send(self, kind: str, number: int, value: "Any") -> None:
        wire.write_all(1, wire.MAGIC + wire.sized(wire.pack([kind, number, value])))
        self._last_sent = time.monotonic()

    def _beat(self) -> None:
        if time.monotonic() - self._last_sent >= self._heartbeat:
            self._send("beat", 0, None)

    def _answer(self, request: "Request") -> None:
        try:
            if request.get("hook"):
                # It is sent only once, so it is kept even if this request is turned down.
                self._hooks[request["job"]["hook"]] = request["hook"]
            if self._needs_new_login(request):
                kind, value = "outdated", None
            else:
                kind, value = "reply", getattr(self, "_op_" + request["op"])(request)
        except OSError as error:
            kind, value = "error", disk.describe(error)
        if request["id"] and value is not _PENDING:
            self._send(kind, request["id"], value)

    def _needs_new_login(self, request: "Request") -> bool:
        """sudo goes by its caller's groups too. An attempt that has started is only followed."""
        if request["op"] == "run" and request["start"]:
            return self._groups.are_outdated() and not self._spool.journal.knows(request["attempt"])
        return request["op"] == "tunnel" and self._groups.are_outdated()

    def _op_facts(self, request: "Request") -> "Any":
        from formup._runner.facts import gather

        return gather()

    def _op_claim(self, request: "Request") -> "Any":
        Claims(self._spool, self._is_alone).stake(request["claim"])
        return self._contact()

    def _op_run(self, request: "Request") -> "Any":
        name = request["job"]["hook"]
        request["hook"] = self._hooks[name]
        worker = next((worker for worker in self._workers if not worker.request), None)
        if not worker:
            fds = [fd for other in self._workers for fd in (other.requests, other.results.fd)]
            fds += [fd for tunnel in self._tunnels.values() for fd in tunnel.fds()]
            worker = AttemptWorker(self._spool, self._modules, fds)
            self._workers.append(worker)
        if name in worker.hooks:
            request["hook"] = None
        worker.hooks.add(name)
        try:
            worker.take(request)
        except BrokenPipeError:
            pass  # It died while idle, which its other pipe is about to show.
        return _PENDING

    def _op_release(self, request: "Request") -> None:
        self._spool.release(request["attempts"])

    def _op_lacks(self, request: "Request") -> "List[str]":
        from formup._runner.uploads import holds

        attempt = request["attempt"]
        if self._spool.journal.knows(attempt):
            return []
        return [
            sha256
            for destination, size, sha256 in request["payloads"]
            if not os.path.exists(self._spool.file(attempt, sha256))
            and not holds(os.path.expanduser(destination.encode()), size, sha256, self._beat)
        ]

    def _op_upload(self, request: "Request") -> bool:
        """An empty piece ends the file, and is answered with whether it arrived whole."""
        from formup._runner.uploads import Upload

        path = self._spool.file(request["attempt"], request["sha256"])
        if path not in self._uploads:
            self._uploads[path] = Upload(path)
        if not request["data"]:
            return self._uploads.pop(path).finish(request["sha256"])
        try:
            self._uploads[path].write(request["data"])
        except OSError:
            self._uploads.pop(path).close()
            raise
        return True

    def _op_parcels(self, request: "Request") -> "List[str]":
        """Which of them are not there whole. An attempt that has started is left in peace."""
        if self._spool.journal.knows(request["attempt"]):
            return []
        parcels = self._spool.parcels(self._beat)
        return [digest for digest in request["digests"] if not parcels.is_whole(digest)]

    def _op_lay(self, request: "Request") -> "List[int]":
        return self._spool.parcels(self._beat).lay(request["digest"], request["entries"])

    def _op_fill(self, request: "Request") -> None:
        self._spool.parcels().fill(request["digest"], request["pieces"])

    def _op_tunnel(self, request: "Request") -> "Any":
        from formup._runner.tunnel import Tunnel

        self._tunnels[request["id"]] = Tunnel(request["argv"])
        return _PENDING

    def _op_feed(self, request: "Request") -> None:
        """An empty piece ends the tunnel's input."""
        tunnel = self._tunnels.get(request["tunnel"])
        if tunnel and not tunnel.ending:
            tunnel.unsent += request["data"]
            tunnel.ending = not request["data"]
            tunnel.flush()

    def _hear_tunnel(self, number: int, tunnel: "Tunnel", readable: "List[int]") -> None:
        tunnel.flush()
        if tunnel.errors in readable:
            tunnel.read_errors()
        if tunnel.output in readable:
            data = os.read(tunnel.output, 1 << 16)
            if data:
                self._send("data", number, [0, data])
                return
            code = tunnel.wait()
            tunnel.read_errors()
            self._tunnels.pop(number).close()
            self._send("reply", number, [code, tunnel.complaints])

    def _hear_worker(self, worker: AttemptWorker) -> None:
        request = worker.request
        assert request
        try:
            for body in worker.results.read():
                worker.request = None
                result = marshal.loads(body)
                if request["hold_log"]:
                    self._send("outputs", request["id"], result.get("outputs", {}))
                self._send_log(request)
                unlogged = result.pop("unlogged", None)
                if unlogged:
                    self._send("data", request["id"], [request["offset"], unlogged])
                self._send("reply", request["id"], result)
        except EOFError:
            # The worker was killed. The journal tells its successor how far it got.
            self._workers.remove(worker)
            os.close(worker.requests)
            os.close(worker.results.fd)
            os.waitpid(worker.pid, 0)
            self._answer(request)

    def _poll_logs(self) -> None:
        if time.monotonic() - self._last_poll >= LOG_POLL:
            for worker in self._workers:
                if worker.request and not worker.request["hold_log"]:
                    self._send_log(worker.request)
            self._last_poll = time.monotonic()

    def _send_log(self, request: "Request") -> None:
        path = self._spool.file(request["attempt"], "log")
        for at, data in logs.pieces(path, request["offset"]):
            self._send("data", request["id"], [at, data])
            request["offset"] = at + len(data)
