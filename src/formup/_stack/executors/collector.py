"""Runs Heat's deployments on nodes that have os-collect-config, and so no runner."""

import asyncio
import json
import time
import uuid
from typing import Any

from formup._model.ports import Dispatch
from formup._model.work import Outcome
from formup._state.signals import REPLY_SECONDS, ReplyRules, SignalStore

_POLL_SECONDS = 0.1
_NOTHING_TO_TELL = Outcome("done", changed=True, outputs={"reply": "{}"})
_STREAMS = ("deploy_stdout", "deploy_stderr")


async def deploy(store: SignalStore, stack: str, dispatch: Dispatch) -> Outcome:
    """Leave a config in the state for the node to fetch, and wait there for its signal."""
    token = dispatch.token
    if not store.delivery(token) and (outcome := await _deliver(store, stack, dispatch)):
        return outcome
    delivery = store.delivery(token)
    assert delivery
    if delivery.rules.is_silent:
        return _NOTHING_TO_TELL
    while (reply := (status := store.status(token)).reply) is None:
        is_late = time.time() > delivery.since + REPLY_SECONDS
        why = "within an hour" if status.can_reply else "before its credential became void"
        is_over = is_late or not status.can_reply
        if status.is_fetched and is_over:
            return Outcome("unknown", message=f"the node sent no signal {why}", changed=True)
        if (
            not status.is_fetched
            and (is_over or not dispatch.may_start())
            and store.withdraw(token)
        ):
            return Outcome("void", message=f"the node did not fetch it {why}" if is_over else "")
        await asyncio.sleep(_POLL_SECONDS)
    dispatch.log.write(0, "".join(str(reply.get(name) or "") for name in _STREAMS).encode())
    return _outcome_of(reply, delivery.rules)


async def _deliver(store: SignalStore, stack: str, dispatch: Dispatch) -> Outcome | None:
    """Leave the config for the node. If there is nothing to leave, return how the attempt ends."""
    token, job = dispatch.token, dispatch.job
    await asyncio.sleep(job.args.get("pause", 0))
    if not dispatch.may_start():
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
    rules = ReplyRules(job.args["silent"], step["outputs"], step.get("earlier", {}))
    store.deliver(stack, token, document, rules, lasts=step["action"] != "DELETE")
    return None


def _outcome_of(reply: dict[str, Any], rules: ReplyRules) -> Outcome:
    """Return what a node's signal means, by Heat's rules."""
    status = reply.get("deploy_status_code") or 0
    if str(status) != "0":
        code = status if isinstance(status, int) and abs(status) < 1 << 31 else None
        return Outcome("failed", code, f"it reported status {status}"[:200], changed=True)
    for output in rules.outputs:
        if output["error_output"] and output["name"] in reply:
            message = f"it reported {output['name']}: {reply[output['name']]}"
            return Outcome("failed", message=message[:2000], changed=True)
    names = (*_STREAMS, "deploy_status_code", *(output["name"] for output in rules.outputs))
    kept = rules.earlier | {name: reply[name] for name in names if name in reply}
    return Outcome("done", 0, changed=True, outputs={"reply": json.dumps(kept, ensure_ascii=False)})
