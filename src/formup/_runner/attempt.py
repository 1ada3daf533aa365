"""Brings an attempt to its result: runs it, waits for it, or finds that the result is lost."""

import os
import sys
import time

from formup._runner import processes, spool
from formup._runner.context import Context, Failure, describe
from formup._runner.journal import Journal
from formup._runner.processes import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict

    Result = Dict[str, Any]

MAX_OUTPUT = 1 << 20
MAX_OUTPUTS = 8 << 20
_CHECK_TAIL = 1 << 14


def settle(place: spool.Spool, token: str, job: "Dict[str, Any]", may_start: bool) -> "Result":
    """Safe to call any number of times, from any number of processes: the job runs at most once."""
    try:
        journal = Journal(place.file(token))
    except OSError as error:
        if os.path.exists(place.file(token)):
            raise
        return _not_started(error)
    try:
        attempt = _Attempt(lambda kind: place.file(token, kind), journal, job)
        if not journal.is_blank:
            return attempt.recover()
        if place.is_released(token):
            return _lost("its result was collected before")
        try:
            if may_start:
                journal.append("start", time.time())
            else:
                journal.append("end", {"status": "void"})
        except OSError as error:
            return _not_started(error)
        return attempt.run() if may_start else {"status": "void"}
    finally:
        journal.close()


def _not_started(error: OSError) -> "Result":
    return {"status": "void", "message": "cannot write the journal: " + describe(error)}


def _lost(why: str) -> "Result":
    return {"status": "unknown", "message": why, "changed": True}


class _Attempt:
    def __init__(
        self, file: "Callable[[str], bytes]", journal: Journal, job: "Dict[str, Any]"
    ) -> None:
        self._file = file
        self._journal = journal
        self._job = job

    def run(self) -> "Result":
        context = Context(self._file, self._journal, self._job)

        def act() -> None:
            context.allow(self._job.get("timeout"))
            self._hook().run(context, self._job["args"])

        try:
            result = self._try(context, act)
            tries = 1 + self._job.get("retries", 0)
            for number in range(2, tries + 1):
                if result["status"] == "done":
                    break
                remark = "formup: %s; try %d of %d\n" % (result["message"], number, tries)
                context.log(remark.encode())
                time.sleep(self._job.get("delay", 0))
                if os.path.isdir(self._file("outputs")):
                    spool.remove(self._file("outputs"))
                result = self._try(context, act)
        finally:
            context.close()
        return self._end(result)

    def recover(self) -> "Result":
        records = self._journal.records()
        if "end" in records:
            return dict(records["end"])
        spent = time.time() - records.get("start", 0)
        if "note" in records:
            context = Context(self._file, self._journal, self._job)
            context.changed = True
            context.allow(self._job.get("timeout"), spent)
            try:
                result = self._try(context, lambda: self._hook().resume(context, records["note"]))
            finally:
                context.close()
            return self._end(result)
        if "process" in records:
            self._outwait(records["process"][0], records["process"][1], spent)
        result = _lost("the node went down, or its runner was killed, while this ran")
        result["outputs"] = self._written_outputs()
        return result

    def _hook(self) -> "Any":
        name = "formup._runner.hooks." + self._job["hook"]
        __import__(name)
        return sys.modules[name]

    def _outwait(self, group: int, birth: str, spent: float) -> None:
        """A script may outlive its supervisor. Nothing else may start until it has ended."""
        timeout = self._job.get("timeout") or float("inf")
        deadline = time.monotonic() + timeout - spent
        while birth and processes.birth(group) == birth:
            if time.monotonic() > deadline:
                processes.signal_group(group, signal.SIGTERM)
                processes.finish_group(group, time.monotonic())
            time.sleep(0.1)

    def _try(self, context: Context, act: "Callable[[], None]") -> "Result":
        result: "Result" = {"status": "done", "exit_code": 0}
        try:
            act()
            if self._job.get("check"):
                self._check(context, self._job["check"])
            result["outputs"] = self._outputs()
        except (Failure, OSError) as error:
            result = {
                "status": "failed",
                "exit_code": getattr(error, "exit_code", None),
                "message": describe(error) if isinstance(error, OSError) else str(error),
                # The controller needs the secret ones to mask the log.
                "outputs": self._written_outputs(),
            }
        result["changed"] = context.changed
        return result

    def _check(self, context: Context, check: "Dict[str, Any]") -> None:
        """Of many tries, only the output of the last one that had any goes to the log."""
        context.allow(check["timeout"])
        output = spool.create(self._file("check"), os.O_TRUNC | os.O_APPEND)
        last, code = b"", None
        try:
            while context.time_left > 0:
                try:
                    context.script(check["script"], output)
                    return
                except Failure as failure:
                    code = failure.exit_code or code
                start = max(0, os.fstat(output).st_size - _CHECK_TAIL)
                tail = os.pread(output, _CHECK_TAIL, start)
                # Cutting inside a line could leave half a secret, which no mask would find.
                last = (tail.partition(b"\n")[2] if start else tail) or last
                os.ftruncate(output, 0)
                time.sleep(max(0, min(check["interval"], context.time_left)))
        finally:
            os.close(output)
        context.log(last)
        how = " (exit code %d)" % code if code else ""
        raise Failure("the check did not pass within %gs%s" % (check["timeout"], how), code)

    def _outputs(self) -> "Dict[str, str]":
        outputs = {name: self._output(name) for name in self._job.get("outputs", ())}
        if sum(len(text.encode()) for text in outputs.values()) > MAX_OUTPUTS:
            raise Failure("the outputs exceed the limit of %d MiB" % (MAX_OUTPUTS >> 20))
        return outputs

    def _written_outputs(self) -> "Dict[str, str]":
        outputs = {}
        for name in self._job.get("outputs", ()):
            try:
                outputs[name] = self._output(name)
            except (Failure, OSError):
                pass
        return outputs

    def _output(self, name: str) -> str:
        path = self._file("outputs") + b"/" + name.encode()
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

    def _end(self, result: "Result") -> "Result":
        try:
            self._journal.append("end", result)
        except OSError:
            # The disk is full. Stay on with the result, and journal it when there is room.
            if not os.fork():
                self._keep_until_written(result)
        return result

    def _keep_until_written(self, result: "Result") -> None:
        try:
            deadline = time.monotonic() + spool.MARK_LIFE
            while time.monotonic() < deadline:
                time.sleep(1)
                try:
                    self._journal.append("end", result)
                    break
                except OSError:
                    pass
        finally:
            os._exit(0)
