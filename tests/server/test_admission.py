"""Whose polls count, by the server's rules and a clock that the test moves."""

import pytest

from formup._server.admission import Admission, Claimant
from formup._server.http import HttpError
from formup._server.state import open_state
from formup._stack.options import Options
from formup._state.agents import Agents

IN, WAIT, OUT = 200, 503, 409
RESTART = None


def agent(*boots, machine="a", address="10.0.0.1"):
    return Claimant(address, 1, f"host-{boots[-1]}", boots, {"machine": machine})


A, B = agent("a1"), agent("b1", address="10.0.0.2")
REBOOTED, CLONE = agent("a1", "a2"), agent("a1", "c1", address="10.0.0.3")
# These do not say who they are.
OLD, BESIDE, ELSEWHERE = Claimant("10.0.0.1", 1), Claimant("10.0.0.1", 2), Claimant("10.0.0.2", 1)

# Each step is the time, who polls, the answer, and whether a poll is still open.
AGENTS = {
    "reused user data": [(0, A, IN), (1, B, OUT), (999, B, OUT), (999, A, IN)],
    "a restart of the server": [(0, A, IN), (1, RESTART), (99, B, OUT), (99, A, IN)],
    "a new address": [(0, A, IN), (1, agent("a1", address="10.0.0.9"), IN)],
    "a reboot": [(0, A, IN), (5, REBOOTED, WAIT), (9, REBOOTED, IN)],
    "a reset, which leaves a poll open": [
        *[(0, A, IN), (15, REBOOTED, WAIT, True), (19, REBOOTED, WAIT), (23, REBOOTED, IN)]
    ],
    "reboots without a server": [(0, A, IN), (99, agent("a1", "a2", "a3"), IN)],
    "a clone beside its original": [
        (0, A, IN),
        (9, CLONE, WAIT, True),
        (9.1, A, IN),
        (10, CLONE, OUT),
    ],
    "a clone that is first at a new server": [
        *[(0, A, IN), (99, RESTART), (99, CLONE, WAIT), (102, A, IN), (103, CLONE, OUT)]
    ],
    "a clone with its own id": [(0, A, IN), (99, agent("a1", "c1", machine="c"), OUT)],
    "a clone of an earlier boot": [(0, A, IN), (50, REBOOTED, IN), (99, CLONE, OUT)],
    "a clone in its original's place": [(0, A, IN), (50, CLONE, IN), (99, REBOOTED, OUT)],
    "an old agent restarts": [(0, OLD, IN), (1, BESIDE, IN)],
    "an old agent moves": [(0, OLD, IN), (1, ELSEWHERE, WAIT), (8, ELSEWHERE, IN)],
    "two old agents": [
        *[(0, OLD, IN), (1, ELSEWHERE, WAIT, True), (2, OLD, IN), (3, ELSEWHERE, OUT)],
        *[(999, ELSEWHERE, OUT), (999, agent("", "b1", address=ELSEWHERE.address), OUT)],
    ],
    "two old agents at one address": [
        *[(0, OLD, IN), (1, BESIDE, WAIT, True), (2, OLD, IN), (3, BESIDE, OUT, True)],
        *[(4, OLD, IN), (4, BESIDE, OUT)],
    ],
    "an old agent is brought up to date": [(0, OLD, IN), (9, agent("", "a1"), IN), (99, OLD, OUT)],
    "an old agent's command elsewhere": [(0, OLD, IN), (99, B, OUT)],
}
COLLECTORS = {
    "two collectors": [(0, OLD, IN), (9, ELSEWHERE, WAIT), (30, BESIDE, IN), (39, ELSEWHERE, OUT)],
    "a collector moves": [(0, OLD, IN), (90, ELSEWHERE, WAIT), (120, ELSEWHERE, IN)],
}


@pytest.mark.parametrize("name", [*AGENTS, *COLLECTORS])
def test_who_is_admitted(name, tmp_path):
    kind, now = "agent" if name in AGENTS else "collector", 0
    steps = (AGENTS | COLLECTORS)[name]
    with open_state(Options(state=tmp_path / "state.db", env={}), create=True) as state:
        state.access.configure()
        credential, admission = state.access.enroll("far1", kind), Admission(state, lambda: now)
        for now, claimant, *rest in steps:
            if claimant is RESTART:
                admission = Admission(state, lambda: now)  # noqa: B023
                continue
            try:
                admission.admit(credential, kind, claimant, is_polling=len(rest) > 1)
                answer = IN
            except HttpError as error:
                answer = error.status
            assert answer == rest[0], f"at {now}"
        has_clash = bool(Agents(state.database).views()["far1"].clashes)
        assert has_clash == any(OUT in step[2:] for step in steps)
        assert admission.admit(state.access.enroll("far1", kind), kind, B) == "far1"
