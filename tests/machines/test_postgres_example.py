"""PostgreSQL, an application and HAProxy on whole machines, under load."""

import threading
import urllib.request

import pytest

from tests.support.project import ROOT, until
from tests.support.rehearsal import rehearse

pytestmark = pytest.mark.timeout(480)


class Load(threading.Thread):
    def __init__(self, url):
        super().__init__(daemon=True)
        self.url = url
        self.answers, self.failures = [], []
        self.done = threading.Event()

    def run(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(10_000):
            try:
                with opener.open(self.url, timeout=30) as reply:
                    self.answers.append(reply.read().decode().partition(",")[0])
            except OSError as error:
                self.failures.append(error)
            if self.done.wait(0.02):
                return


def test_an_upgrade_drops_no_request_and_a_bad_one_is_rolled_back(project, machines):
    fleet = machines(7)
    fleet.log_in_as("deploy")
    shop = ["-f", ROOT / "examples/postgres/formup.yaml", "--state", "state.db"]
    project.apply(*shop)
    for node in ("node2", "node3"):
        until(lambda node=node: "walreceiver streaming" in fleet.processes(node))
    assert fleet.processes("node1").count("walsender") == 2

    def releases():
        nodes = ("node4", "node5", "node6")
        return [fleet.sh(node, f"curl -s http://{node}:8001/").partition(",")[0] for node in nodes]

    # One node of each role is enough to rehearse on.
    upgrade = ["--from-current", "--image", fleet.image, "-P", "release=2"]
    changed = rehearse(project, *shop, *upgrade, "--without", "L@node2,node3,node5,node6")
    assert changed["node4"]["/etc/default/shop"] == "changed"
    assert releases() == ["release 1"] * 3

    url = project.json("outputs", *shop)["url"].replace("node7", fleet.hosts["node7"].address)
    loads = [Load(url) for _ in range(2)]
    with fleet.on_network():
        for load in loads:
            load.start()
    until(lambda: loads[0].answers)
    project.apply(*shop, "-P", "release=2")
    assert releases() == ["release 2"] * 3

    errors = project.apply(*shop, "-P", "release=3", status=1).stderr
    assert 'column "version"' in errors
    assert releases()[1:] == ["release 2"] * 2

    project.run("rollback", "--yes", *shop[:4])
    assert releases() == ["release 2"] * 3
    assert not fleet.file("node4", "/opt/shop/draining").exists()
    for load in loads:
        load.done.set()
        load.join()
        assert load.failures == []
    assert set(loads[0].answers) == {"release 1", "release 2"}

    for node in ("node1", "node4", "node7"):
        fleet.reboot(node)
    assert project.json("drift", *shop)["drift"] == []

    project.run("destroy", "--yes", *shop)
    for node in fleet.hosts:
        assert not [
            word for word in ("postgres", "server.py", "haproxy") if word in fleet.processes(node)
        ]
