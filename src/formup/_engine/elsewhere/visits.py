"""Turns what a unit is to do into a request for each host that it runs on."""

from collections.abc import Callable

from msgspec.structs import replace

from formup._engine.dispatch.attempts import AttemptRequest
from formup._engine.elsewhere.hosts import on_behalf_of
from formup._engine.elsewhere.routes import Route
from formup._model.records import UnitRecord
from formup._model.work import IDLE, Job, Node, Visit


def visits(
    request: AttemptRequest,
    route: Route | None,
    checked: UnitRecord | None,
    node_of: Callable[[str], Node],
) -> list[AttemptRequest]:
    """Return a request as one for each host of its route, in order.

    `checked` is the record of a unit whose action has run, so that only its check is owed. Where
    no host is left to go to, the one request is for no work, and only brings the record up to date.
    """
    job = request.job
    if route is None:
        return [replace(request, job=_check_alone(job, checked)) if checked else request]
    is_new = route.earlier is None
    if not route.hosts:
        visit = Visit(is_first=is_new, is_last=True, owed=route.owed, has_work=False)
        return [replace(request, job=Job(IDLE, {}, visit=visit))]
    requests = []
    for number, (name, user) in enumerate(route.hosts.items(), 1):
        is_last, earlier = number == len(route.hosts), route.earlier
        has_acted = not earlier or bool(route.at.scope) or name == earlier.stopped_at
        there = _check_alone(job, checked) if checked and has_acted else job
        visit = Visit(is_new and number == 1, is_last, route.owed if is_last else ())
        there = replace(on_behalf_of(request.host, there, user), visit=visit)
        requests.append(replace(request, host=node_of(name), job=there, scope=route.at.scope))
    return requests


def _check_alone(job: Job, record: UnitRecord) -> Job:
    """Return a job that only runs the check, and reports the outputs that the record lacks."""
    lacking = tuple(name for name in job.outputs if name not in record.outputs)
    idle = Job(IDLE, {}, env=job.env, outputs=lacking, check=job.check, user=job.user)
    return replace(idle, retries=job.retries, delay=job.delay)
