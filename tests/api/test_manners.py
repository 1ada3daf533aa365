"""The library inside a program that forks, moves about, and has settings of its own."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.server import TOKEN

PRELUDE = """
import asyncio, contextlib, http.client, json, logging, multiprocessing, os, pathlib, queue
import resource, signal, socket, sys, threading, time
import formup

def running(stack):
    operation = stack.background.apply()
    next(event for event in operation if isinstance(event, formup.UnitStarted))
    return operation

def forked(target=signal.pause):
    child = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    child.start()
    return child

@contextlib.contextmanager
def serving(server):
    ready = queue.Queue()
    options = {"on_ready": lambda url, _: ready.put(url)}
    thread = threading.Thread(target=server.serve, args=["127.0.0.1:0"], kwargs=options)
    thread.start()
    try:
        yield ready.get(timeout=30).removeprefix("http://")
    finally:
        server.stop()
        thread.join()

def ask(address, path, body=None):
    link = http.client.HTTPConnection(address)
    headers = {"X-Auth-Token": os.environ["FORMUP_TOKEN"]}
    link.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    answer = link.getresponse()
    return answer.status, json.load(answer)
"""
ONE = "name: test\nroles: {web: {nodes: {local: 1}}}"
GATED = "t: {run: GATE}"


@pytest.fixture
def program(project):
    """Run Python as a program of its own, and give what it prints."""

    def run(text):
        path = project.path / "program.py"
        gate = f"open_gate = pathlib.Path({str(project.record_file.with_name('gate'))!r}).touch\n"
        path.write_text(PRELUDE + gate + textwrap.dedent(text))
        env = project.env | {"FORMUP_TOKEN": TOKEN}
        ended = subprocess.run(
            [sys.executable, path], env=env, capture_output=True, text=True, timeout=60
        )
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout.splitlines()

    return run


def test_a_forked_child_holds_nothing_and_can_use_the_state_itself(project, program):
    project.tasks(GATED, ONE)
    said = program(
        """
        stack = formup.Stack()
        operation = running(stack)
        child = forked()
        open_gate()
        print(operation.result().status, stack.apply().status)
        busy = stack.background.apply(force="t")
        others = [forked(lambda: stack.apply(force="t", wait=True)) for _ in range(3)]
        with contextlib.suppress(formup.LockedError):
            busy.result()
        for other in others:
            other.join()
        print([other.exitcode for other in others], len(stack.history()) >= 5)
        """
    )
    assert said == ["done done", "[0, 0, 0] True"]


def test_the_lock_ends_with_a_killed_program_though_its_child_lives(project, program):
    project.tasks(GATED, ONE)
    said = program(
        """
        (started, tell), (alive, keep) = os.pipe(), os.pipe()
        if not (middle := os.fork()):
            running(formup.Stack())
            if not os.fork():
                os.close(keep)
                os.write(tell, b".")
                os.read(alive, 1)
                os._exit(0)
            signal.pause()
        os.read(started, 1)
        os.kill(middle, signal.SIGKILL)
        os.waitpid(middle, 0)
        open_gate()
        print(formup.Stack().apply().status)
        """
    )
    assert said == ["done"]


def test_ending_a_child_that_a_callback_has_forked_does_not_stop_the_run(project, program):
    project.tasks("t: {run: 'true'}\nu: {run: 'true', needs: [t]}", ONE)
    said = program(
        """
        def on_event(event):
            if isinstance(event, formup.UnitStarted) and event.task == "t":
                child = forked(lambda: signal.raise_signal(signal.SIGTERM))
                child.join()
                print(child.exitcode)
        print(formup.Stack(on_event=on_event).apply().done)
        """
    )
    assert said == ["-15", "2"]


def test_paths_mean_what_they_did_when_the_object_was_made(project, program):
    project.write(
        "name: test\nparams: {word: {secret: true}}\n"
        "tasks: {t: {files: {copy: {source: data}}, role: web}}"
    )
    project.write("roles: {web: {nodes: {local: 1}}}", "nodes.yaml")
    project.write("word: a-long-secret", "values.yaml")
    project.write("text", "data")
    said = program(
        """
        os.environ |= {"FORMUP_STATE": "kept/", "FORMUP_KEY_FILE": "the.key"}
        stack = formup.Stack(nodes="nodes.yaml", param_files=["values.yaml"])
        server, broken = formup.Server(), formup.Stack("../absent.yaml")
        try:
            broken.check()
        except formup.InputError as error:
            print(error.diagnostics[0].message)
        os.mkdir("away")
        os.chdir("away")
        print(stack.background.apply().result().done, stack.apply().done)
        stack.plan(out="plan.json")
        stack.export_state("export")
        with serving(server):
            server.enroll("far1")
        print(os.listdir())
        os.rmdir("../away")
        print(stack.apply(force="t").done)
        """
    )
    assert said == ["cannot read ../absent.yaml: No such file or directory", "1 0", "[]", "1"]
    for name in ("kept/state.db", "the.key", "plan.json", "export"):
        assert (project.path / name).exists()


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "reap"])
def test_exit_statuses_count_whatever_the_program_does_about_sigchld(project, program, handler):
    project.tasks("t: {run: (exit 3) & wait $!}", ONE)
    project.write("name: far\nnodes: {far1: {}}\ntasks: {t: {run: x}}", "far.yaml")
    project.write("ProxyCommand sh -c 'echo Permission denied >&2'", "ssh_config")
    said = program(
        f"""
        def reap(*_):
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        signal.signal(signal.SIGCHLD, {handler})
        for stack in (formup.Stack(), formup.Stack("far.yaml", ssh_config="ssh_config")):
            try:
                stack.apply()
            except formup.RunError as error:
                print(error.diagnostics[0].message)
        with serving(formup.Server()) as address:
            template = {{"heat_template_version": "wallaby"}}
            print(ask(address, "/v1/t/stacks", {{"stack_name": "s", "template": template}})[0])
        print(signal.getsignal(signal.SIGCHLD) == {handler})
        """
    )
    assert "exit code 3" in said[0]
    assert said[1].endswith("cannot be used: Permission denied")
    assert said[2:] == ["201", "True"]


def test_a_server_is_stopped_from_another_thread_and_leaves_its_port_to_no_child(program):
    said = program(
        """
        server = formup.Server()
        for _ in range(2):
            with serving(server) as address:
                child = forked()
                print(ask(address, "/healthz")[0])
        server.stop()
        server.serve(address, on_ready=lambda url, _: print(url.endswith(address)))
        """
    )
    assert said == ["200", "200", "True"]


def test_the_programs_own_settings_are_as_it_has_left_them(project, program):
    project.tasks("t: {run: 'true'}", ONE)
    said = program(
        """
        def settings():
            wakeup = signal.set_wakeup_fd(-1)
            signal.set_wakeup_fd(wakeup)
            loggers = map(logging.getLogger, ("", "uvicorn", "uvicorn.error", "uvicorn.access"))
            return [
                [signal.getsignal(number) for number in signal.Signals], wakeup, os.umask(0o27),
                dict(os.environ), resource.getrlimit(resource.RLIMIT_NOFILE), os.getcwd(),
                asyncio.get_event_loop(), sys.getrecursionlimit(), sorted(os.listdir("/dev/fd")),
                [(each.level, list(each.handlers), each.propagate) for each in loggers],
            ]
        logging.basicConfig(filename="log", filemode="w", level=logging.INFO)
        os.umask(0o27)
        resource.setrlimit(resource.RLIMIT_NOFILE, (500, 600))
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        loop.add_signal_handler(signal.SIGUSR1, print)
        stack, server = formup.Stack(), formup.Server()
        signal.signal(signal.SIGTERM, lambda *_: server.stop())
        before = settings()
        stack.apply(), stack.drift(), stack.run("*", "true")
        def visit(url):
            ask(url.removeprefix("http://"), "/collect/credential")
            os.kill(os.getpid(), signal.SIGTERM)
        visitors = []
        def on_ready(url, _):
            visitors.append(threading.Thread(target=visit, args=[url]))
            visitors[0].start()
        server.serve("127.0.0.1:0", on_ready=on_ready)
        visitors[0].join()
        print([pair for pair in zip(before, settings()) if pair[0] != pair[1]])
        logging.info("still open")
        loop.close()
        """
    )
    assert said == ["[]"]
    log = (project.path / "log").read_text()
    assert "still open" in log
    assert "credential" not in log
