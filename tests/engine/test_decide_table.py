"""Whether a unit runs, as a table: its record, its work and the run's intent give a decision."""

import pytest

from formup._engine.decide import Intent, decide, decide_removal
from formup._model.graph import Unit
from formup._model.records import Snapshot, Spec, UnitRecord
from formup._model.values import NotYetKnown
from formup._model.work import Check, Fingerprint, Job, Teardown, Work

KEY = ("app", "n1")
ONLY_THIS = frozenset([KEY])
JOB = Job("script", {})
EDITED = {"fingerprints": {"script": Fingerprint("new", "")}}
ONCE = {"once": True}
DONE = {"status": "done", "succeeded": 5}
FAILED = {"status": "failed"}
UNKNOWN = {"status": "unknown"}
CHECK_FAILED = {"status": "failed", "succeeded": 5}

# The record, the work, the intent, and the start of the decision.
UNITS = {
    "a new unit": (None, {}, {}, "create: new"),
    "an unchanged unit": (DONE, {}, {}, None),
    "an edited unit": (DONE, EDITED, {}, "update: script changed"),
    "an edited unit that has never succeeded": (FAILED, EDITED, {}, "create: script changed"),
    "an input that is not known yet": (
        DONE,
        {"fingerprints": {"script": NotYetKnown("an output")}},
        {},
        "maybe: may run: script depends on an output",
    ),
    "a forced task": (DONE, {}, {"forced": frozenset(["app"])}, "update: forced"),
    "a task forced on another node": (DONE, {}, {"forced": frozenset([("app", "n2")])}, None),
    "a forced unit that has run in this run": (
        DONE,
        {},
        {"forced": ONLY_THIS, "finished": ONLY_THIS},
        None,
    ),
    "a unit that failed in an earlier run": (FAILED, {}, {}, "create: failed last time"),
    "a failure that was just collected": (FAILED, {}, {"collected": ONLY_THIS}, "held: it has"),
    "an unknown result": (UNKNOWN, {}, {}, "held: its last result is unknown"),
    "an unknown result and an edit": (UNKNOWN, EDITED, {}, "held: its last result is unknown"),
    "an unknown result of idempotent work": (UNKNOWN, {"idempotent": True}, {}, "create: its last"),
    "an unknown result that is forced": (UNKNOWN, {}, {"forced": ONLY_THIS}, "create: forced"),
    "a unit that its node has lost": (DONE | {"status": "lost"}, {}, {}, "update: its node no"),
    "an edited once task": (DONE, ONCE | EDITED, {}, None),
    "a once task that is to be repaired": (DONE, ONCE, {"repairs": {KEY: "gone"}}, None),
    "a once task whose check has failed": (
        CHECK_FAILED,
        ONCE | {"job": Job("script", {}, check=Check("true"))},
        {},
        "create: its script has succeeded before, so only its check runs",
    ),
    "a once task that failed when forced": (CHECK_FAILED, ONCE, {}, "held: it failed after"),
    "a watched task that changed before": (DONE | {"succeeded": 9}, {"watch": ("conf",)}, {}, None),
    "a watched task that changed since": (DONE, {"watch": ("conf",)}, {}, "update: conf changed"),
    "a unit that always runs": (DONE, {"always": True}, {}, "update: always runs"),
    "the same, just collected": (DONE, {"always": True}, {"collected": ONLY_THIS}, None),
    "a unit that has drifted": (DONE, {}, {"repairs": {KEY: "mode"}}, "update: drift: mode"),
    "a new output": (DONE, {"job": Job("script", {}, outputs=("id",))}, {}, "update: output id"),
    "edited work that is only recorded": (DONE, EDITED | {"passive": True}, {}, None),
}

TORN_DOWN = {"teardown": Teardown(JOB)}
DELETING = {"action": "delete"}

# The record, its spec, the intent, and the start of the decision.
REMOVALS = {
    "a unit with a teardown": (DONE, TORN_DOWN, {}, "delete: left"),
    "a unit without one": (DONE, {}, {}, "delete: left; it has no teardown"),
    "a unit whose own result is unknown": (UNKNOWN, TORN_DOWN, {}, "delete: left"),
    "a teardown that failed in an earlier run": (FAILED | DELETING, TORN_DOWN, {}, "delete: left"),
    "one that has just failed": (FAILED | DELETING, TORN_DOWN, {"collected": ONLY_THIS}, "held"),
    "one whose result is unknown": (UNKNOWN | DELETING, TORN_DOWN, {}, "held"),
    "the same, forced": (UNKNOWN | DELETING, TORN_DOWN, {"forced": ONLY_THIS}, "delete"),
    "the same, idempotent": (UNKNOWN | DELETING, TORN_DOWN | {"idempotent": True}, {}, "delete"),
}


def record_of(fields, key=KEY, **spec):
    usual = {"action": "create", "outputs": {}, "attempt": 5}
    return UnitRecord(*key, spec=Spec({"script": "old"}, **spec), **usual | fields)


@pytest.mark.parametrize(("record", "work", "intent", "expected"), UNITS.values(), ids=UNITS)
def test_the_decision_on(record, work, intent, expected):
    watched = record_of(DONE | {"changed": 7}, ("conf", "n1"))
    units = {watched.key: watched} | ({KEY: record_of(record)} if record else {})
    work = Work(**{"job": JOB, "fingerprints": {"script": Fingerprint("old", "")}} | work)
    unit = Unit(KEY, (), lambda *_: work, "n1")
    decision = decide(unit, work, Snapshot(units=units), Intent(**intent))
    if expected is None:
        assert decision is None
    else:
        assert f"{decision.action}: {decision.reason}".startswith(expected)
        assert decision.only_checks == ("only its check" in expected)


@pytest.mark.parametrize(("record", "spec", "intent", "expected"), REMOVALS.values(), ids=REMOVALS)
def test_the_decision_on_removing(record, spec, intent, expected):
    decision = decide_removal(record_of(record, **spec), "left", Intent(**intent))
    assert f"{decision.action}: {decision.reason}".startswith(expected)
