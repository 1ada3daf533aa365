"""Wait conditions, and the signals of deployments."""

import json
import subprocess

import pytest

from tests.support.heat import ALL, V, config, deployment
from tests.support.needs import need_programs
from tests.support.project import until

HEAD = "heat_template_version: wallaby\nparameters: {v: {type: string, default: ''}}\n"


def template(project, resources, outputs="{}"):
    resources = resources.strip().replace("\n", "\n  ")
    project.write(f"{HEAD}resources:\n  {resources}\noutputs: {outputs}")


def waiting(project, script, wait):
    need_programs("curl")
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    template(
        project,
        config("c", script)
        + deployment("d", "input_values: {send: {get_attr: [h, curl_cli]}}", config="c")
        + "h: {type: OS::Heat::WaitConditionHandle}\n"
        + f"w: {{type: OS::Heat::WaitCondition,"
        f" properties: {{handle: {{get_resource: h}}, {wait}}}}}",
        "{data: {value: {get_attr: [w, data]}}, url: {value: {get_attr: [h, endpoint]}},"
        " token: {value: {get_attr: [h, token]}}}",
    )
    return "--nodes", "nodes.yaml"


def send(body):
    return f"printf '%s' '{json.dumps(body)}' > body; eval \"$send -sS --data-binary @body\"\n"


def test_a_wait_condition_counts_signals_and_gives_their_data(project, server):
    server.start()
    script = send({"id": "a", "data": "old"}) + send({"id": "a", "data": [1]}) + "GATE\n" + send({})
    nodes = waiting(project, f"echo $send\n{script}", "count: 2, timeout: 60")
    applying = project.start("apply", "--yes", *nodes)
    until(lambda: "formup_signals_total 2" in server.ask("GET", "/metrics")[1])
    assert project.status()["w", "(signals)"]["status"] == "running"
    applying.kill()
    project.open_gate()
    project.apply(*nodes)
    outputs = project.json("outputs", "--show-secrets")
    assert json.loads(outputs["data"]) == {"a": [1], "2": None}
    assert outputs["token"] not in project.run("logs").stdout

    assert server.ask("POST", outputs["url"], {"status": "FAILURE"}, outputs["token"])[0] == 200
    assert server.ask("POST", outputs["url"], {"status": "MAYBE"}, outputs["token"])[0] == 400
    assert server.ask("POST", outputs["url"] + "0", {}, outputs["token"])[0] == 401
    assert project.plan(*nodes) == {}
    project.run("destroy", "--yes")
    project.apply(*nodes)
    assert project.json("outputs")["url"] != outputs["url"]


@pytest.mark.parametrize(
    ("body", "timeout", "words"),
    [
        ({"status": "FAILURE", "reason": "no disk"}, 60, "no disk"),
        ({}, 1, "of 2 signals came in 1s"),
    ],
)
def test_a_wait_condition_fails_closed(project, server, body, timeout, words):
    server.start()
    nodes = waiting(project, send(body), f"count: 2, timeout: {timeout}")
    assert words in project.apply(*nodes, status=1).stderr


def test_without_a_server_a_wait_condition_stops_the_run_before_it_begins(project):
    nodes = waiting(project, "echo ran >> RECORD", "timeout: 60")
    assert "formup serve" in project.apply(*nodes, status=1).stderr
    assert project.record() == []


def test_a_deployments_own_signal_is_taken_and_changes_nothing(project, server):
    need_programs("curl")
    server.start()
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    script = "echo $deploy_signal_id; curl -fsS -d '{\"deploy_status_code\": 1}' $deploy_signal_id"
    template(project, config("c", script) + deployment("d", config="c"))
    project.apply("--nodes", "nodes.yaml")
    assert project.json("logs")[0]["output"].startswith(f"{server.url}/signals/app1~")
    assert "~***\n" in project.json("logs")[0]["output"]
    assert project.plan("--nodes", "nodes.yaml") == {}


def test_an_operator_can_signal_a_condition_that_waits_and_a_moved_server_reruns_nothing(
    project, server
):
    server.start()
    nodes = waiting(project, "echo ran >> RECORD", "timeout: 60")
    assert "once an apply has begun" in project.run("handle", "h", status=2).stderr
    applying = project.start("apply", "--yes", *nodes)
    until(project.record)
    subprocess.run(project.run("handle", "h").stdout, shell=True, check=True, capture_output=True)
    assert applying.wait() == 0
    server.kill()
    server.start("--url", "http://127.0.0.9:1")
    assert project.plan(*nodes) == {}


class Collector:
    """Speaks for os-collect-config, so that a test decides when it fetches and replies."""

    def __init__(self, project, server):
        self._project, self._server, self._seen = project, server.start(), set()
        self.enroll()
        project.write("nodes: {far1: {transport: pull}}", "nodes.yaml")
        template(
            project,
            config("c", "true", "outputs: [{name: x}]")
            + deployment("d", f"{V}, {ALL}", "far1", "c"),
            "{x: {value: {get_attr: [d, x]}}}",
        )

    def enroll(self):
        self.url = self._project.run("enroll", "--collector", "far1").stdout.split()[-1]

    def apply(self, *args):
        applying = self._project.start("apply", "--yes", "--nodes", "nodes.yaml", *args)
        until(lambda: "running" in applying.output())
        return applying

    def documents(self):
        return self._server.ask("GET", self.url, token=None)[1]["deployments"]

    def served(self):
        (document,) = until(lambda: [d for d in self.documents() if d["id"] not in self._seen])
        self._seen.add(document["id"])
        return {given["name"]: given["value"] for given in document["inputs"]}

    def reply(self, inputs, **body):
        return self._server.ask("POST", inputs["deploy_signal_id"], body, token=None)[0]


@pytest.fixture
def collector(project, server):
    return Collector(project, server)


def test_a_config_outlasts_a_new_enrolment_until_it_is_fetched(collector):
    applying = collector.apply()
    collector.enroll()
    assert collector.reply(collector.served()) == 200
    assert applying.wait() == 0

    applying = collector.apply("-P", "v=2")
    collector.served()
    collector.enroll()
    assert applying.wait() == 1
    assert "UNKNOWN: the node sent no signal before its credential became void" in applying.output()


def test_a_collector_that_never_came_holds_nothing_up(project, collector):
    collector.apply().kill()
    project.run("destroy", "--yes", "--wait")
    assert collector.documents() == []

    applying = collector.apply()
    project.run("revoke", "far1")
    assert applying.wait() == 1
    assert "did not fetch it" in applying.output()


def test_repeated_and_late_signals_of_a_collector_are_harmless(project, collector):
    def reply(inputs, **body):
        assert collector.reply(inputs, **body) == 200

    served = collector.served
    applying = project.start("apply", "--yes", "--nodes", "nodes.yaml")
    first = served()
    applying.kill()
    reply(first, x="one")
    reply(first, x="again", deploy_status_code=1)
    project.apply("--nodes", "nodes.yaml")
    assert project.json("outputs") == {"x": "one"}

    applying = project.start("apply", "--yes", "--nodes", "nodes.yaml", "-P", "v=2")
    second = served()
    reply(first, x="late")
    reply(second, deploy_status_code=3, deploy_stderr="broken")
    assert applying.wait() == 1
    assert "status 3\n    | broken" in applying.output()

    destroying = project.start("destroy", "--yes")
    last = served()
    assert last["deploy_action"] == "DELETE"
    reply(last)
    assert destroying.wait() == 0
    assert collector.documents() == []
    project.run("revoke", "far1")
    assert collector.reply(last) == 401
