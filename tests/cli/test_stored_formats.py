"""What a release stored has to open in every later one. Add a folder; never remake an old one."""

import os

import pytest

from formup._runner.journal import Journal
from tests.support.project import until
from tests.support.stored import restore


@pytest.fixture
def stored(project):
    return restore(project, "format-1")


def test_a_state_opens_whole_and_makes_nothing_run_again(stored):
    assert stored.json("plan") == {"units": [], "unchanged": 5}
    assert stored.json("outputs", "--show-secrets") == {"id": "cluster-7"}
    assert stored.json("logs", "serve", "db2")[0]["output"] == "serving\n"
    assert "Nothing to do" in stored.run("rollback", "--yes").stdout
    stored.run("destroy", "--yes")
    assert {log["output"] for log in stored.json("logs", "serve")} == {"leaving\n"}


def test_a_saved_plan_is_still_applied(stored):
    stored.run("run", "*", "--", "touch", "conf")
    stored.run("apply", "--plan", "plan.json")
    assert [unit["task"] for unit in stored.json("history", "2")] == ["serve", "serve"]


def test_a_journal_still_knows_its_attempts(stored):
    attempt = (stored.path / "journal").read_text().split()[0]
    records = Journal(os.fsencode(stored.path)).take(attempt)
    assert (records["end"]["status"], "released" in records) == ("done", True)


def test_a_submitted_heat_stack_keeps_its_values_and_its_nodes_credentials(project, server):
    def shown():
        return server.ask("GET", "/v1/t/stacks/shop")[1]["stack"]

    url = "http://127.0.0.1:8004"
    restore(project, "format-2")
    server.start("--nodes", "nodes.yaml", "--url", url)
    metadata = (project.path / "collector.conf").read_text().split()[-1]
    (served,) = server.ask("GET", metadata, token=None)[1]["deployments"]
    assert served["config"] == "#!/bin/sh\n"
    assert server.ask("PATCH", "/v1/t/stacks/shop", {})[0] == 202
    until(lambda: shown()["stack_status"] == "UPDATE_COMPLETE")
    assert project.json("history", "--name", "shop")[0]["summary"]["unchanged"] == 2
    outputs = project.json("outputs", "--name", "shop", "--show-secrets")
    assert outputs == {"x": "seven", "data": '{"1": "up"}', "password": "mYyTTgjuPXz7"}
