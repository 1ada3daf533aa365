import threading
import urllib.request

import pytest

from tests.support.needs import need_programs
from tests.support.project import ROOT, until

pytestmark = pytest.mark.slow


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


def test_an_upgrade_drops_no_request_and_a_bad_one_is_rolled_back(project, hosts):
    need_programs("psql", "pg_config", "haproxy", "sudo", "curl")
    fleet = hosts(7)
    # Other fleets use the same addresses, on other SSH ports.
    base = 4 * fleet.hosts["node1"].port + 21000
    ports = ("postgres.port", "app.port", "haproxy.port", "haproxy.stats_port")
    shop = ["-f", ROOT / "examples/postgres/formup.yaml", "--state", "state.db"]
    shop += [word for n, name in enumerate(ports) for word in ("-P", f"{name}={base + n}")]
    project.apply(*shop)
    for node in ("node2", "node3"):
        until(lambda node=node: "walreceiver streaming" in fleet.processes(node))
    assert fleet.processes("node1").count("walsender") == 2

    def releases():
        return [
            fleet.sh(f"node{n}", f"curl -s --noproxy '*' http://node{n}:{base + 1}/").partition(
                ","
            )[0]
            for n in (4, 5, 6)
        ]

    url = project.json("outputs", *shop)["url"].replace("node7", fleet.hosts["node7"].address)
    loads = [Load(url) for _ in range(2)]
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
    assert not list(fleet.file("node4", "root").rglob("draining"))
    for load in loads:
        load.done.set()
        load.join()
        assert load.failures == []
    assert set(loads[0].answers) == {"release 1", "release 2"}

    project.run("destroy", "--yes", *shop)
    for node in fleet.hosts:
        assert not [
            word for word in ("postgres", "server.py", "haproxy") if word in fleet.processes(node)
        ]
