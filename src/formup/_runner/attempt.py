"""Brings an attempt to its result: runs it, waits for it, or finds that the result is lost.

The controller sends the same `run` request whether an attempt is new or its link was lost. The
worker that gets the request takes the attempt's lock, and so waits for any worker that is still
running it. The attempt's records in the journal then decide:

    none             run the job; if the request is collect-only, record it as void instead
    end              return the stored result
    note, no end     the node has restarted on purpose, so the hook resumes
    start, no end    the worker died, so wait for its script, and report an unknown result
    released         the controller has had the result, and the attempt's files are gone
"""

import os
import sys
import time

from formup._runner import disk, processes
from formup._runner.checker import Checker
from formup._runner.context import Context, Failure, ResultLost
from formup._runner.machine import machine_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Optional

    from formup._runner.spool import Spool

    Result = Dict[str, Any]

MAX_OUTPUT = 1 << 20
MAX_OUTPUTS = 8 << 20


def _unknown_result(why: str) -> "Result":
    return {"status": "unknown", "message": why, "changed": True}


class AttemptRunner:
    """Runs or collects one attempt, inside a worker."""

    def __init__(self, spool: "Spool", token: str, job: "Dict[str, Any]") -> None:
        self._spool = spool
        self._journal = spool.journal
        self._token = token
        self._job = job
        self._unwritten: "Optional[Result]" = None  # an `end` that a full disk has refused
        self._unsynced = False
        self._has_acted = False  # the job is `once`, and its action has succeeded
        self._has_begun = False  # some try has started its action
        self._is_skipped = False  # `unless` has kept every try from that

    def run_or_collect(self, may_start: bool) -> "Result":
        """Return the attempt's result, and run the job first if it is new and `may_start`.

        It is safe to call any number of times, from any process: the job runs at most once. If a
        full disk refuses the result, the lock is kept, so that nobody takes the attempt for lost.
        """
        self._spool.enter_work()
        records = self._journal.lock(self._token)
        if records:
            result = self._recover(records)
        else:
            result = self._run() if may_start else self._end({"status": "void"})
        if not self._unwritten:
            self._journal.unlock()
        return result

    def make_durable(self) -> bool:
        """Get the result onto the disk. Return False if the disk is full, so a retry may help."""
        try:
            if self._unwritten:
                self._journal.append("end", self._unwritten)
                self._unwritten = None
            if self._unsynced:
                self._journal.sync()
                self._unsynced = False
        except OSError as error:
            return error.errno not in disk.NO_ROOM
        return True

    def _file(self, kind: str) -> bytes:
        return self._spool.file(self._token, kind)

    def _run(self) -> "Result":
        """Run the job with its retries. Nothing runs until the `start` record is on the disk."""
        try:
            self._journal.append("start", int(time.time()))
            self._journal.sync()
        except OSError as error:
            message = "cannot write the journal: " + disk.describe(error)
            return {"status": "void", "message": message}
        context, id_before = Context(self._spool, self._token, self._job), machine_id()

        try:
            result = self._try(context, lambda: self._act(context, 1))
            tries = 1 + self._job.get("retries", 0)
            for number in range(2, tries + 1):
                if result["status"] != "failed":
                    break
                remark = "formup: %s; try %d of %d\n" % (result["message"], number, tries)
                context.log(remark.encode())
                time.sleep(self._job.get("delay", 0))
                result = self._try(context, lambda n=number: self._act(context, n))  # type: ignore[misc]
        finally:
            unlogged = context.close()
        if machine_id() != id_before:
            result["machine_id"] = machine_id()
        result = self._end(result)
        return dict(result, outputs=self._written_outputs(), unlogged=unlogged)

    def _act(self, context: Context, number: int) -> None:
        """Run the action for the try with this number, if it is not done."""
        if self._has_acted:
            return
        context.set_timeout(self._job.get("timeout"))
        self._claim_bundles(drop_earlier=False)
        is_done = "unless" in self._job and self._is_done(context)
        self._is_skipped = is_done and not self._has_begun
        if not is_done:
            self._has_begun = True
            if os.path.isdir(self._file("outputs")):
                os.rename(self._file("outputs"), self._file("outputs-%d" % number))
            self._hook().run(context, self._job["args"])
        self._claim_bundles(drop_earlier=True)

    def _is_done(self, context: Context) -> bool:
        """Return whether the job's `unless` passes. Raises Failure if it says neither yes nor no.

        A job without an action only looks, so there a no is a failure too.
        """
        try:
            context.script(self._job["unless"])
        except Failure as failure:
            if failure.exit_code != 1:
                message = "'unless' must exit with 0 (done) or 1 (to do), and gave no answer: %s"
                message += "; if that means no, add '|| exit 1'" if failure.exit_code else ""
                raise Failure(message % failure, failure.exit_code) from None
            if self._job["hook"] == "idle":
                raise Failure("its 'unless' says that it has to run", 1) from None
            return False
        return True

    def _recover(self, records: "Dict[str, Any]") -> "Result":
        """Return the result of an attempt that the journal knows, without running it again."""
        if "released" in records:
            return _unknown_result("its result was collected before")
        if "end" in records:
            result = dict(records["end"], outputs=self._written_outputs())
            result.setdefault("message", disk.read(self._file("message")))
            return result
        spent = time.time() - records.get("start", 0)
        if "note" in records:
            context = Context(self._spool, self._token, self._job)
            context.changed = True
            context.set_timeout(self._job.get("timeout"), spent)
            try:
                result = self._try(context, lambda: self._hook().resume(context, records["note"]))
            finally:
                context.close()
            return self._end(dict(result, machine_id=machine_id()))
        if "process" in records:
            self._await_orphan(records["process"], spent)
        result = _unknown_result("the node went down, or its runner was killed, while this ran")
        return dict(result, outputs=self._written_outputs())

    def _claim_bundles(self, drop_earlier: bool) -> None:
        if self._job.get("owner"):
            self._spool.bundles().claim(self._job["owner"], self._job["parcels"], drop_earlier)

    def _hook(self) -> "Any":
        name = "formup._runner.hooks." + self._job["hook"]
        __import__(name)
        return sys.modules[name]

    def _await_orphan(self, process: "List[Any]", spent: float) -> None:
        """Wait for a script that has outlived its worker. Nothing else may start meanwhile."""
        timeout = self._job.get("timeout") or float("inf")
        deadline = time.monotonic() + timeout - spent
        group = process[0]
        while processes.is_alive(*process):
            if time.monotonic() > deadline:
                processes.end_group(group, lambda: time.sleep(0.1))
            time.sleep(0.1)

    def _try(self, context: Context, act: "Callable[[], None]") -> "Result":
        """Make one try: the action, then the check, then reading the outputs."""
        result: "Result" = {"status": "done", "exit_code": 0}
        try:
            act()
            self._has_acted = bool(self._job.get("once"))
            if self._job.get("check"):
                Checker(context, self._job["check"]).run()
            result["outputs"] = self._outputs()
            if context.left_out:
                result["not_rehearsed"] = context.left_out
            if context.remark or self._is_skipped:
                result["message"] = context.remark or "its 'unless' passes"
        except (Failure, OSError) as error:
            result = {
                "status": "unknown" if isinstance(error, ResultLost) else "failed",
                "exit_code": getattr(error, "exit_code", None),
                "message": disk.describe(error) if isinstance(error, OSError) else str(error),
            }
            if self._has_acted:
                result["has_acted"] = True
        result["changed"] = context.changed
        if context.changed_nodes is not None:
            result["changed_nodes"] = context.changed_nodes
        if self._is_skipped:
            result["is_skipped"] = True
        return result

    def _outputs(self) -> "Dict[str, str]":
        """Read the declared outputs. Raises Failure if one is missing or too large."""
        names = self._job.get("outputs", ())
        if self._is_skipped:
            folder = self._file("outputs") + b"/"
            lacking = [name for name in names if not os.path.isfile(folder + name.encode())]
            for name in set(lacking).difference(self._job.get("kept", ())):
                raise Failure(
                    "'unless' has skipped the action, and the output '%s' is not known; have"
                    " 'unless' write it to \"$FORMUP_OUTPUTS/%s\" too" % (name, name)
                )
            names = [name for name in names if name not in lacking]
        outputs = {name: self._output(name) for name in names}
        if sum(len(text.encode()) for text in outputs.values()) > MAX_OUTPUTS:
            raise Failure("the outputs exceed the limit of %d MiB" % (MAX_OUTPUTS >> 20))
        return outputs

    def _written_outputs(self) -> "Dict[str, str]":
        """Read whichever outputs exist, for a job that may have failed.

        Those of earlier tries are there as NAME/TRY, so that secret ones get masked in the log.
        """
        names = self._job.get("outputs", ())
        tries = range(1, 2 + self._job.get("retries", 0))
        outputs, room = {}, MAX_OUTPUTS
        for kind, suffix in [("outputs", "")] + [("outputs-%d" % n, "/%d" % n) for n in tries]:
            for name in names:
                try:
                    text = self._output(name, kind)
                except (Failure, OSError):
                    continue
                room -= len(text.encode())
                if room >= 0:
                    outputs[name + suffix] = text
        return outputs

    def _output(self, name: str, kind: str = "outputs") -> str:
        path = self._file(kind) + b"/" + name.encode()
        if not os.path.isfile(path):
            raise Failure(
                "the output '%s' is missing; write it to \"$FORMUP_OUTPUTS/%s\"" % (name, name)
            )
        with open(path, "rb") as file:
            data = file.read(MAX_OUTPUT + 1)
        if len(data) > MAX_OUTPUT:
            raise Failure("the output '%s' exceeds the limit of %d MiB" % (name, MAX_OUTPUT >> 20))
        try:
            return (data[:-1] if data.endswith(b"\n") else data).decode()
        except UnicodeDecodeError:
            raise Failure("the output '%s' is not UTF-8; encode it with base64" % name) from None

    def _set_message_apart(self, end: "Result") -> None:
        """Move a failure's message, which may quote a secret, to a file that goes with the log."""
        if end["status"] == "failed":
            try:
                disk.replace(self._file("message"), end["message"].encode("utf-8", "replace"))
                del end["message"]
            except OSError:
                pass  # On a full disk, the journal may be the only place with room.

    def _end(self, result: "Result") -> "Result":
        """Append the result to the journal, without syncing it, and return it."""
        self._unsynced = True
        self._unwritten = {key: value for key, value in result.items() if key != "outputs"}
        self._set_message_apart(self._unwritten)
        try:
            # The end must not be on the disk without the outputs that it stands for.
            if result.get("outputs"):
                for name in result["outputs"]:
                    disk.sync_path(self._file("outputs") + b"/" + name.encode())
                disk.sync_path(self._file("outputs"))
                disk.sync_path(self._spool.live)
            self._journal.append("end", self._unwritten)
            self._unwritten = None
        except OSError:
            pass  # The lock is kept until `make_durable` finds room.
        return result
