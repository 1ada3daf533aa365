"""Carries the units that end with a signal to the server, and not with a runner's result."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from typing import Any

from formup._model.ports import LogSink
from formup._model.work import Job, Outcome
from formup._state.signals import ReplyRules, SignalStore

_POLL = 0.1
_PATIENCE = 3600  # as Heat's own timeout of a stack
_NOTHING_TO_TELL = Outcome("done", changed=True, outputs={"reply": "{}"})
_STREAMS = ("deploy_stdout", "deploy_stderr")


async def wait(post: SignalStore, job: Job, may_go_on: Callable[[], bool]) -> Outcome:
    """A wait condition. It does nothing, so it is made void as soon as the run wants to end."""
    if not may_go_on():
        return Outcome("void")
    handle, count = job.args["handle"], job.args.get("count")
    if count is None:
        post.drop_signals(handle)
        return Outcome("done")
    deadline = time.monotonic() + job.args["timeout"]
    while "FAILURE" not in (statuses := post.statuses(handle)) and len(statuses) < count:
        if not may_go_on():
            return Outcome("void")
        if time.monotonic() > deadline:
            message = f"{len(statuses)} of {count} signals came in {job.args['timeout']:g}s"
            return Outcome("failed", message=message)
        await asyncio.sleep(_POLL)
    signals = post.signals(handle)
    if reasons := [signal.reason for signal in signals if signal.status == "FAILURE"]:
        # The next try waits anew.
        post.drop_signals(handle, "FAILURE")
        return Outcome("failed", message=f"it was told of a failure: {'; '.join(reasons)}"[:2000])
    data = json.dumps({signal.id: signal.data for signal in signals})
    return Outcome("done", changed=True, outputs={"data": data})


async def collected(
    post: SignalStore, stack: str, token: str, job: Job, log: LogSink, may_start: Callable[[], bool]
) -> Outcome:
    """A deployment on a node that runs os-collect-config."""
    if not post.delivery(token) and (outcome := await _deliver(post, stack, token, job, may_start)):
        return outcome
    delivery = post.delivery(token)
    assert delivery
    if delivery.rules.is_silent:
        return _NOTHING_TO_TELL
    while (reply := (standing := post.status(token)).reply) is None:
        is_late = time.time() > delivery.since + _PATIENCE
        why = "within an hour" if standing.can_reply else "before its credential became void"
        is_over = is_late or not standing.can_reply
        if standing.is_fetched and is_over:
            return Outcome("unknown", message=f"the node sent no signal {why}", changed=True)
        if not standing.is_fetched and (is_over or not may_start()) and post.withdraw(token):
            return Outcome("void", message=f"the node did not fetch it {why}" * is_over)
        await asyncio.sleep(_POLL)
    log.write(0, "".join(str(reply.get(name) or "") for name in _STREAMS).encode())
    return _verdict(reply, delivery.rules)


async def _deliver(
    post: SignalStore, stack: str, token: str, job: Job, may_start: Callable[[], bool]
) -> Outcome | None:
    """Return how it ends, if nothing is delivered."""
    await asyncio.sleep(job.args.get("pause", 0))
    if not may_start():
        return Outcome("void")
    if job.hook != "heat":
        return Outcome("void", message="os-collect-config runs nothing but Heat's deployments")
    step = next((step for step in job.args["steps"] if "action" in step), None)
    if step is None:
        return _NOTHING_TO_TELL
    if "document" not in step:
        return Outcome("void", message="it was stored for a node that did not pull")
    # The agent runs each id once, so a retry needs one of its own.
    document = step["document"] | {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, token)),
        "creation_time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    terms = ReplyRules(job.args["silent"], step["outputs"], step.get("earlier", {}))
    post.deliver(stack, token, document, terms, lasts=step["action"] != "DELETE")
    return None


def _verdict(reply: dict[str, Any], terms: ReplyRules) -> Outcome:
    status = reply.get("deploy_status_code") or 0
    if str(status) != "0":
        code = status if isinstance(status, int) and abs(status) < 1 << 31 else None
        return Outcome("failed", code, f"it reported status {status}"[:200], changed=True)
    for output in terms.outputs:
        if output["error_output"] and output["name"] in reply:
            message = f"it reported {output['name']}: {reply[output['name']]}"
            return Outcome("failed", message=message[:2000], changed=True)
    names = (*_STREAMS, "deploy_status_code", *(output["name"] for output in terms.outputs))
    kept = terms.earlier | {name: reply[name] for name in names if name in reply}
    return Outcome("done", 0, changed=True, outputs={"reply": json.dumps(kept, ensure_ascii=False)})
