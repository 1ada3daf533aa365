"""Random histories break no rule, and they do find the faults that they are there for."""

from unittest import mock

import pytest

from formup._engine.rollout.gate import Gate
from formup._engine.rollout.gatekeeper import Gatekeeper
from formup._engine.rollout.health import Health
from tests.histories.__main__ import lived


@pytest.mark.parametrize("seed", range(100))
def test_a_history_breaks_no_rule(seed):
    _, lines, _, problem = lived(seed)
    assert not problem, "\n".join(lines)


# What takes a fix out, the words of the rule that then breaks, and the seed to search from.
WITHOUT_A_FIX = {
    "a half-done node keeps out the one that it waits for": (
        mock.patch.object(Gatekeeper, "untangle", return_value=False),
        "convergence: following the remedies",
        154,
    ),
    "a group's teardown is stored only when the group has finished": (
        mock.patch("formup._engine.execution.store_ahead"),
        "is left on",
        147,
    ),
    "members whose check fails go together": (
        mock.patch.object(Health, "_has_never_passed", return_value=True),
        "quorum: ",
        30,
    ),
    "nobody logs in anew": (
        mock.patch.object(Gate, "needs_login", return_value=False),
        "login: ",
        108,
    ),
    "a unit that has stopped starts again at its first host": (
        mock.patch("formup._engine.elsewhere.routes._still_counts", return_value=False),
        "twice: ",
        17,
    ),
    "there are no canaries": (mock.patch.object(Gate, "_canaries_left", 0), "canary: ", 66),
    "the primary goes at any time": (
        mock.patch.object(Gate, "_lone_primary", None),
        "primary: ",
        121,
    ),
}


@pytest.mark.parametrize("fault", WITHOUT_A_FIX)
def test_histories_find_a_fault_whose_fix_is_taken_out(fault):
    patch, words, first = WITHOUT_A_FIX[fault]
    with patch:
        assert any(words in lived(seed)[-1] for seed in range(first, first + 600))
