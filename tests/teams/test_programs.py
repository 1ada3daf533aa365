"""A shared state and a site's worker inside a program."""

import multiprocessing
import os
import signal
import threading

import formup
from tests.support.project import until


def test_a_worker_is_stopped_from_another_thread(project, temporal, monkeypatch):
    for name in ("TEMPORAL_ADDRESS", "FORMUP_SITE_KEY"):
        monkeypatch.setenv(name, project.env[name])
    worker, ready = formup.Worker("east"), threading.Event()
    thread = threading.Thread(target=worker.serve, kwargs={"on_ready": ready.set}, daemon=True)
    thread.start()
    assert ready.wait(60)
    worker.stop()
    thread.join(60)
    assert not thread.is_alive()


def test_a_forked_child_keeps_no_session_and_so_no_lock(project, postgres):
    def doomed():
        operation = stack.background.apply()
        next(event for event in operation if isinstance(event, formup.UnitStarted))
        if not os.fork():
            os.close(keep)
            os.write(tell, b".")
            os.read(alive, 1)
            os._exit(0)
        signal.pause()

    project.tasks("t: {run: GATE}", "name: test\nroles: {web: {nodes: {local: 1}}}")
    stack = formup.Stack(project.path / "formup.yaml", state=postgres.database())
    (started, tell), (alive, keep) = os.pipe(), os.pipe()
    program = multiprocessing.get_context("fork").Process(target=doomed)
    program.start()
    try:
        os.read(started, 1)
        program.kill()
        until(lambda: not stack.status().locked_by)
        project.open_gate()
        assert stack.apply().status == "done"
    finally:
        for descriptor in (started, tell, alive, keep):
            os.close(descriptor)
        program.join()
