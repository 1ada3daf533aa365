"""Starting the server, and who may ask it."""

import pytest

from formup._server.app import App
from formup._server.state import open_state
from formup._stack.options import Options
from tests.support.project import until


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--listen", "192.0.2.1:8004"], "--allow-plain-http"),
        (["--listen", "0.0.0.0:0", "--allow-plain-http"], "--url"),
        (["--listen", "8004"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--url", "http://a b"], "not a plain URL"),
        (["--tls-cert", "nodes.yaml"], "--tls-key"),
        (["--tls-cert", "nodes.yaml", "--tls-key", "nodes.yaml"], "PEM"),
        (["--nodes", "nodes.yaml"], "a1 is a local node"),
    ],
)
def test_an_unsafe_or_mistaken_start_is_refused(project, args, words):
    project.write("roles: {a: {nodes: {local: 1}}}", "nodes.yaml")
    assert words in project.run("serve", *args, status=2, timeout=60).stderr


def test_a_generated_token_is_shown_once_and_keeps_working(project, server):
    del project.env["FORMUP_TOKEN"]
    token = server.start().process.output().split("not shown again: ")[1].split()[0]
    assert "has a server already" in project.run("serve", status=4, timeout=60).stderr
    server.kill()
    assert token not in server.start().process.output()
    assert server.ask("GET", "/healthz", token=token) == (200, {"ok": True})
    assert server.ask("GET", "/healthz", token=token[:-1])[0] == 401


def test_no_route_answers_without_a_credential(project, server):
    server.start()
    with open_state(Options(state=project.path / ".formup")) as site:
        routes = App(site, "")._routes.routes
    paths = {
        (m, route.path_format.format_map(dict.fromkeys(route.param_convertors, "x")))
        for route in routes
        for m in route.methods
    }
    assert len(paths) > 40
    for token in (None, "x~y"):
        assert {server.ask(method, path, token=token)[0] for method, path in paths} == {401}
    assert f"formup_unauthorized_total {2 * len(paths)}\n" in server.ask("GET", "/metrics")[1]


def test_metrics_count_the_agents(server):
    server.start().enroll("far1")
    until(lambda: "formup_agents_polling 1\n" in server.ask("GET", "/metrics")[1])
