"""Debian's etcd on real hosts, under a client that never stops writing."""

import base64
import itertools
import json
import subprocess
import threading
import urllib.request

import pytest

from tests.support.needs import need_programs
from tests.support.project import ROOT, until

EXAMPLE = ROOT / "examples/etcd/formup.yaml"


class Etcd:
    def __init__(self, project, fleet):
        self.project, self.fleet = project, fleet
        # Other fleets use the same addresses, on other SSH ports.
        port = 20000 + 2 * next(iter(fleet.hosts.values())).port
        self.port = port
        self.options = ["-f", EXAMPLE, "--state", "state.db", "--nodes", "nodes.yaml"]
        self.options += ["-P", f"client_port={port}", "-P", f"peer_port={port + 1}"]
        self.use("node[1:3]")

    def use(self, nodes):
        self.project.write(f"roles: {{etcd: {{nodes: ['{nodes}']}}}}", "nodes.yaml")

    def apply(self, *args, **options):
        """Return the nodes whose `serve` ran, in order."""
        lines = self.project.apply(*self.options, "--json", *args, **options).stdout.splitlines()
        events = [json.loads(line) for line in lines]
        return [
            e["node"] for e in events if (e["event"], e.get("task")) == ("unit_started", "serve")
        ]

    def endpoint(self, name):
        return f"http://{self.fleet.hosts[name].address}:{self.port}"

    def ctl(self, name, *args):
        command = ["etcdctl", "--endpoints", self.endpoint(name), *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def members(self):
        return sorted(
            line.split(", ")[2] for line in self.ctl("node2", "member", "list").splitlines()
        )

    def pid(self, name):
        return self.fleet.sh(name, "pgrep -x -r S,R,D etcd || :").strip()

    def kill(self, name):
        self.fleet.sh(name, "pkill -KILL -x etcd")
        until(lambda: not self.pid(name))


class Writer(threading.Thread):
    def __init__(self, endpoints):
        super().__init__(daemon=True)
        self.endpoints = endpoints
        self.acknowledged = set()
        self.done = threading.Event()

    def run(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for number, endpoint in zip(range(20_000), itertools.cycle(self.endpoints), strict=False):
            key = base64.b64encode(f"load/{number}".encode()).decode()
            try:
                opener.open(f"{endpoint}/v3/kv/put", json.dumps({"key": key}).encode(), 1).close()
                self.acknowledged.add(f"load/{number}")
            except OSError:
                pass
            if self.done.wait(0.02):
                return


@pytest.fixture
def etcd(project, hosts):
    need_programs("etcd", "etcdctl")
    etcd = Etcd(project, hosts(5))
    etcd.apply()
    return etcd


def test_it_comes_up_is_left_alone_and_goes_away(project, etcd):
    fleet = etcd.fleet
    etcd.ctl("node1", "put", "greeting", "hello")
    assert etcd.ctl("node3", "get", "greeting", "--print-value-only") == "hello\n"
    assert project.json("outputs", *etcd.options)["endpoints"].count(",") == 2

    logins = [fleet.logins(name) for name in fleet.hosts]
    assert "Nothing to do" in project.apply(*etcd.options).stdout
    assert [fleet.logins(name) for name in fleet.hosts] == logins == [1, 1, 1, 0, 0]

    project.run("destroy", "--yes", *etcd.options)
    for name in fleet.hosts:
        assert not [word for word in ("etcd", "python", "cat") if word in fleet.processes(name)]


def test_a_change_growth_and_the_founders_leaving_lose_no_write(etcd):
    writer = Writer([etcd.endpoint(name) for name in etcd.fleet.hosts])
    writer.start()
    ids = {
        line.split(", ")[2]: line.split(", ")[0]
        for line in etcd.ctl("node1", "member", "list").splitlines()
    }
    everyone = ",".join(map(etcd.endpoint, ids))
    etcd.ctl("node1", "--endpoints", everyone, "move-leader", ids["node2"])
    written = [len(writer.acknowledged)]

    pids = {name: etcd.pid(name) for name in ids}
    change = ("-P", "snapshot_count=5000")
    assert etcd.apply(*change) == ["node1", "node3", "node2"]
    assert all(etcd.pid(name) != pids[name] for name in ids)
    written.append(len(writer.acknowledged))

    pids = {name: etcd.pid(name) for name in ids}
    etcd.use("node[1:5]")
    assert sorted(etcd.apply(*change)) == ["node4", "node5"]
    assert ({name: etcd.pid(name) for name in ids}, len(etcd.members())) == (pids, 5)
    written.append(len(writer.acknowledged))

    etcd.use("node[2:5]")
    etcd.apply(*change)
    assert (etcd.members(), etcd.pid("node1")) == (["node2", "node3", "node4", "node5"], "")
    until(lambda: len(writer.acknowledged) > written[-1])
    writer.done.set()
    writer.join()
    assert written == sorted(set(written))
    assert writer.acknowledged <= set(
        etcd.ctl("node5", "get", "load/", "--prefix", "--keys-only").split()
    )


def test_repair_brings_a_stopped_cluster_back(project, etcd):
    etcd.ctl("node1", "put", "kept", "yes")
    for name in ("node1", "node2", "node3"):
        etcd.kill(name)
    assert len(project.json("drift", *etcd.options, status=3)["drift"]) == 3
    assert sorted(etcd.apply("--repair")) == ["node1", "node2", "node3"]
    assert etcd.ctl("node2", "get", "kept", "--print-value-only") == "yes\n"


def test_with_one_of_three_down_no_healthy_member_is_stopped(etcd):
    etcd.kill("node3")
    etcd.fleet.sh("node3", "cd /root/.formup/*/*/*/work; mv data saved; touch data")
    pids = [etcd.pid("node1"), etcd.pid("node2")]
    assert etcd.apply("-P", "snapshot_count=5000", "--keep-going", status=1) == ["node3"]
    assert [etcd.pid("node1"), etcd.pid("node2")] == pids
    etcd.fleet.sh("node3", "cd /root/.formup/*/*/*/work; rm data; mv saved data")
    assert etcd.apply("-P", "snapshot_count=5000")[0] == "node3"
    assert etcd.pid("node1") not in pids
