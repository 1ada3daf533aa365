"""Repeats a unit's check until it has passed for long enough, or its time is up."""

import time

from formup._runner.context import Failure, NoShell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Optional

    from formup._runner.context import Context

_TAIL = 1 << 14
# The exit code for a try that exceeds `try_timeout`. It is the one that timeout(1) gives.
_TRY_TIMED_OUT = 124
# A check that has to stay good is tried at least this often in that time.
_SAMPLES = 4


class Checker:
    """Runs a unit's check. Only the output of the last failed try that had any goes to the log."""

    def __init__(self, context: "Context", check: "Dict[str, Any]") -> None:
        self._context = context
        self._check = check
        self._output = bytearray()
        self._last_output = b""
        self._code: "Optional[int]" = None  # the exit code of the latest failed try that had one
        self._how = ""  # what that try's failure said

    def run(self) -> None:
        """Return once the check has passed.

        Raises Failure, which has no exit code if no try has come to an end.
        """
        check, began = self._check, time.monotonic()
        deadline = began + check["timeout"]
        last_try_at = began + (check["patience"] or float("inf"))
        has_passed = False
        while time.monotonic() < deadline:
            if self._passes(deadline - time.monotonic()):
                if self._keeps_passing(check.get("stable") or 0):
                    return
                has_passed = True
            if time.monotonic() + check["interval"] > last_try_at:
                break
            time.sleep(max(0, min(check["interval"], deadline - time.monotonic())))
        self._context.log(self._last_output)
        if has_passed:
            verdict = "passed, but did not keep passing for %gs" % check["stable"]
        elif check["patience"]:
            verdict = "fails" if self._code else "gives no answer"
        else:
            verdict = "did not pass within %gs" % check["timeout"]
        how = " (%s)" % self._how if self._how else ""
        raise Failure("the check " + verdict + how, self._code)

    def _keeps_passing(self, seconds: float) -> bool:
        """Return whether the check goes on passing for so long.

        The last try begins when the time is over, since a slow check may look only as it begins.
        """
        tried_at = time.monotonic()
        end = tried_at + seconds
        pause = min(self._check["interval"], seconds / _SAMPLES)
        while tried_at < end:
            time.sleep(max(0, min(pause, end - time.monotonic())))
            tried_at = time.monotonic()
            if not self._passes(self._check["timeout"]):
                return False
        return True

    def _passes(self, time_left: float) -> bool:
        bound = self._check.get("try_timeout") or float("inf")
        self._context.set_timeout(min(bound, time_left))
        self._output.clear()
        try:
            self._context.script(self._check["script"], self._keep)
        except NoShell:
            raise
        except Failure as failure:
            if failure.exit_code:
                self._code, self._how = failure.exit_code, str(failure)
            elif bound <= time_left:
                self._code, self._how = _TRY_TIMED_OUT, "a try took longer than %gs" % bound
            self._last_output = bytes(self._output) or self._last_output
            return False
        return True

    def _keep(self, data: bytes, is_error: bool) -> None:
        output = self._output
        output.extend(data)
        if len(output) > _TAIL:
            # Cutting inside a line could leave half a secret, which no mask would find.
            del output[: output.find(b"\n", -_TAIL) + 1 or len(output)]
