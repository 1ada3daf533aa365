"""A stack that a release has made in AWS stays as it is, and stays that state's own."""

import http.client
import json

import pytest

from tests.support.stored import activity, planned, restore, restore_nodes

UNITS = 15


@pytest.fixture
def aws(project, account):
    """Restore the state, and make the account again from the requests that the release sent."""
    aws = account(2)
    from moto.moto_api._internal import mock_random

    restore(project, "format-3/aws")
    address = project.env["AWS_ENDPOINT_URL"].removeprefix("http://")
    for number, line in enumerate((project.path / "requests.jsonl").read_text().splitlines()):
        sent = json.loads(line)
        service = sent["call"].partition(":")[0]
        signature = f"AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request"
        # With the seeds that it had then, moto gives the ids that the state has.
        mock_random.seed(number)
        connection = http.client.HTTPConnection(address)
        headers = sent["headers"] | {"Authorization": signature}
        connection.request(sent["method"], sent["path"], sent["body"], headers)
        assert connection.getresponse().status == sent["status"], sent["call"]
        connection.close()
    mock_random.seed()
    ((instance, host),) = aws.on.items()
    assert (project.path / "stacks/shop" / instance).exists(), "moto makes its ids in another way"
    restore_nodes(project, aws.hosts.file(host, "root/.formup"))
    return aws


def test_it_opens_whole_and_plans_nothing(project, aws):
    assert {unit["status"] for unit in project.json("status")["units"]} == {"done"}
    assert [run["status"] for run in project.json("history")] == ["done"]
    assert "CreateVpc" in project.json("logs", "aws.vpc")[0]["output"]
    assert project.json("outputs")["bucket"] == "shop-logs-123456789012-us-east-1"
    assert planned(project) == ([], UNITS)
    assert project.drift() == {}
    assert "Nothing to do" in project.run("rollback", "--yes").stdout
    assert aws.take_writes() == []


def test_its_instance_and_resources_are_taken_as_its_own(project, aws):
    (instance,) = aws.on
    assert aws.claims() == {""}
    assert "another state" in project.run("plan", "--state", "other.db", status=2).stderr
    assert activity(project, "--refresh") == []
    assert activity(project, "--force", "hello") == [("hello", instance)]
    project.run("destroy", "--yes")
    assert project.json("logs", "hello")[0]["output"] == "leaving\n"
    assert aws.leftovers() == {}
