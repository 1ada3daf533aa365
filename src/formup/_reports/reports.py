"""Writes a run's report: as HTML for people, and as JUnit XML for CI servers."""

import time
from collections.abc import Callable, Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from formup._model.diagnostics import Command
from formup._model.text import harmless
from formup._reports.html import page
from formup._reports.timeline import Timeline

_ALL_LOGS = 32 << 20
_LEAST_LOG, _MOST_LOG = 1 << 10, 1 << 20


def as_html(timeline: Timeline, read: Callable[[int], str]) -> str:
    """Return a page with the run's timeline and logs. `read` gives an attempt's log."""
    return page("report", {"timeline": timeline, "logs": _logs(timeline, read)})


def as_junit(timeline: Timeline, read: Callable[[int], str]) -> str:
    """Return JUnit XML with a suite for each task, and a case for each unit."""
    root, logs, run = Element("testsuites"), _logs(timeline, read), timeline.run
    suites: dict[str, Element] = {}
    stack = f"{timeline.stack} (rehearsal)" if timeline.rehearsal else timeline.stack

    def case(task: str, name: str, seconds: float) -> Element:
        """Add a case to a task's suite, which is made when it is first needed."""
        if task not in suites:
            began = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(run.started))
            suites[task] = _add(root, "testsuite", name=task, timestamp=began)
        group = f"{stack}.{task}"
        return _add(suites[task], "testcase", classname=group, name=name, time=f"{seconds:.3f}")

    for span in timeline.spans:
        name = f"{span.node} at {span.at}" if span.at else span.node
        name = f"{name} (teardown)" if span.action == "delete" else name
        unit = case(span.task, name, span.end - span.start)
        if span.status != "done":
            kind = "failure" if span.status == "failed" else "error"
            _add(unit, kind, type=span.status, message=span.message or span.status)
        if span.attempt in logs:
            _add(unit, "system-out", logs[span.attempt])
    for task in timeline.planned if run.status != "done" else ():
        if task not in suites:
            _add(case(task, "(all nodes)", 0), "skipped", message="it was not started")
    # A run can fail with no unit to show for it, and must not pass then.
    whole = case("(run)", run.command, 0)
    if timeline.problems or (run.status != "done" and root.find(".//failure") is None):
        message = next(iter(timeline.problems), f"the run's status is {run.status}")
        _add(whole, "error", "\n".join(timeline.problems), type=run.status, message=message)
    for suite in (*suites.values(), root):
        suite.attrib |= _totals(suite)
    root.attrib |= {"name": stack, "time": f"{timeline.seconds:.3f}"}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """Add an element. Its text is made harmless, since XML can hold no control character."""
    child = SubElement(parent, tag, {name: harmless(value) for name, value in attributes.items()})
    child.text = harmless(text) or None
    return child


def _totals(suite: Element) -> Mapping[str, str]:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    seconds = sum(float(case.attrib["time"]) for case in suite.iter("testcase"))
    counts = {name: str(len(list(suite.iter(tag)))) for name, tag in tags.items()}
    return counts | {"time": f"{seconds:.3f}"}


def _logs(timeline: Timeline, read: Callable[[int], str]) -> dict[int, str]:
    """Return the logs by attempt. A long one keeps its end, and those of failures are cut least."""
    failures = sum(span.status != "done" for span in timeline.spans)
    logs = {}
    for span in timeline.spans:
        sharers = len(timeline.spans) if span.status == "done" else failures
        room, text = max(_LEAST_LOG, min(_MOST_LOG, _ALL_LOGS // sharers)), read(span.attempt)
        if len(text) > room:
            flags = ("--rehearse",) if timeline.rehearsal else ()
            command = Command("to see them", (*flags, "--run", str(span.run)), "logs")
            note = f"{len(text) - room:,} characters left out; {command}"
            text = f"[formup: {note}]\n{text[-room:]}"
        if text:
            logs[span.attempt] = text
    return logs
