"""Debian's etcd on whole machines, under a client that never stops writing."""

import base64
import itertools
import json
import re
import shlex
import shutil
import threading
import urllib.request

import pytest

from tests.support.project import ROOT, until
from tests.support.rehearsal import rehearse

EXAMPLE = ROOT / "examples/etcd/formup.yaml"

pytestmark = pytest.mark.timeout(480)


class Etcd:
    def __init__(self, project, fleet):
        self.project, self.fleet = project, fleet
        self.options = ["-f", EXAMPLE, "--state", "state.db", "--nodes", "nodes.yaml"]
        self.use("node[1:3]")

    def use(self, nodes):
        self.project.write(f"roles: {{etcd: {{nodes: ['{nodes}']}}}}", "nodes.yaml")

    def apply(self, *args, **options):
        """Return the nodes whose `serve` ran, in order."""
        lines = self.project.apply(*self.options, "--json", *args, **options).stdout.splitlines()
        events = [json.loads(line) for line in lines]
        return [
            e["node"]
            for e in events
            if (e["event"], e.get("task")) == ("unit_started", "etcd.serve")
        ]

    def endpoint(self, name):
        return f"http://{self.fleet.hosts[name].address}:2379"

    def ctl(self, name, *args):
        return self.fleet.sh(
            name, shlex.join(["etcdctl", "--endpoints", self.endpoint(name), *args])
        )

    def members(self):
        return sorted(
            line.split(", ")[2] for line in self.ctl("node2", "member", "list").splitlines()
        )

    def pid(self, name):
        return self.fleet.sh(name, "pgrep -x -r S,R,D etcd || :").strip()

    def stop(self, name):
        self.fleet.sh(name, "systemctl stop etcd")

    def write(self):
        """Return a client that has begun to write to all machines."""
        writer = Writer([self.endpoint(name) for name in self.fleet.hosts])
        with self.fleet.on_network():
            writer.start()
        return writer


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


def test_it_comes_up_is_left_alone_gets_through_outages_and_goes_away(project, machines):
    etcd = Etcd(project, fleet := machines(3))
    etcd.apply()
    etcd.ctl("node1", "put", "greeting", "hello")
    assert etcd.ctl("node3", "get", "greeting", "--print-value-only") == "hello\n"
    assert project.json("outputs", *etcd.options)["endpoints"].count(",") == 2

    logins = [fleet.logins(name) for name in fleet.hosts]
    assert "Nothing to do" in project.apply(*etcd.options).stdout
    assert [fleet.logins(name) for name in fleet.hosts] == logins
    # The first to come up has proved a new login too.
    assert (set(logins) <= {1, 2}, 2 in logins) == (True, True)

    upgrade = ("--from-current", "--image", fleet.image, "-P", "snapshot_count=5000")
    changed = rehearse(project, *etcd.options, *upgrade)
    assert [changed[name]["/etc/default/etcd"] for name in fleet.hosts] == ["changed"] * 3
    assert "/var/lib/etcd/cluster.env" not in changed["node3"]
    assert [fleet.logins(name) for name in fleet.hosts] == logins

    # A member comes back from a reboot by itself, and a stopped cluster by a repair.
    fleet.reboot("node2")
    etcd.ctl("node2", "endpoint", "health")
    for name in fleet.hosts:
        etcd.stop(name)
    assert len(project.json("drift", *etcd.options, status=3)["drift"]) == 3
    assert sorted(etcd.apply("--repair")) == ["node1", "node2", "node3"]
    assert etcd.ctl("node2", "get", "greeting", "--print-value-only") == "hello\n"

    # With one of three down, no healthy member is stopped.
    etcd.stop("node3")
    fleet.sh("node3", "cd /var/lib/etcd; mv data saved; touch data")
    pids = [etcd.pid("node1"), etcd.pid("node2")]
    assert etcd.apply("-P", "snapshot_count=5000", "--keep-going", status=1) == ["node3"]
    assert [etcd.pid("node1"), etcd.pid("node2")] == pids
    fleet.sh("node3", "cd /var/lib/etcd; rm data; mv saved data")
    assert etcd.apply("-P", "snapshot_count=5000")[0] == "node3"
    assert etcd.pid("node1") not in pids

    project.run("destroy", "--yes", *etcd.options)
    fleet.reboot("node1")
    for name in fleet.hosts:
        assert not [word for word in ("etcd", "python") if word in fleet.processes(name)]
        assert not list(fleet.file(name, "/var/lib/etcd").iterdir())


def test_a_change_growth_and_the_founders_leaving_lose_no_write(project, machines):
    etcd = Etcd(project, fleet := machines(5))
    fleet.log_in_as("deploy")
    etcd.apply()
    assert (fleet.logins("node4"), fleet.logins("node5")) == (0, 0)
    writer = etcd.write()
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
    # New members must not restart together, since the quorum may need them.
    for name in ("node4", "node5"):
        assert fleet.sh(name, "journalctl -u etcd").count("Started etcd") == 1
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


def test_new_names_and_a_lost_state_restart_no_member_and_lose_no_write(project, machines):
    etcd = Etcd(project, fleet := machines(3))
    project.run("init", "--example", "etcd")
    service = "services/etcd.yaml"
    project.apply()
    pids = {name: etcd.pid(name) for name in fleet.hosts}
    writer = etcd.write()

    def see_it_undisturbed():
        written = len(writer.acknowledged)
        until(lambda: len(writer.acknowledged) > written)
        assert {name: etcd.pid(name) for name in fleet.hosts} == pids
        assert project.plan() == {}

    # Every task is renamed. Only the one that runs once needs to be told what it was.
    tasks = {"install": "get", "locate": "find", "service": "unit", "config": "setup"}
    tasks |= {"found": "boot", "join": "enter", "serve": "up"}
    names = rf"(?:(?<=\n  )|(?<=\[)|(?<=tasks\.))({'|'.join(tasks)})\b"
    text = (project.path / service).read_text()
    project.write(re.sub(names, lambda old: tasks[old[0]], text), service)
    assert "give it 'was: etcd.found'" in project.apply(status=2).stderr
    project.edit("once: true", "once: true\n    was: etcd.found", service)
    assert project.changed() == {}
    assert {task for task, _ in project.status()} == {f"etcd.{new}" for new in tasks.values()}
    see_it_undisturbed()

    # Every node is renamed, in another order, and ssh no longer knows the old names.
    nodes = {"node1": "gamma", "node2": "alpha", "node3": "beta"}
    config = fleet.ssh_config.read_text()
    fleet.ssh_config.write_text(re.sub(r"(?<=Host )node\d", lambda old: nodes[old[0]], config))
    addresses = {new: {"address": fleet.hosts[old].address} for old, new in nodes.items()}
    project.edit('["node[1:3]"]', "[alpha, beta, gamma]")
    project.edit("\noutputs:", f"\nnodes: {json.dumps(addresses)}\noutputs:")
    assert project.changed() == {}
    assert {node for _, node in project.status()} == set(nodes.values())
    see_it_undisturbed()

    # The service gets another name.
    project.edit("    was: etcd.found\n", "", service)
    project.edit("etcd.yaml}", "etcd.yaml, as: store}")
    project.edit("services.etcd.", "services.store.")
    assert project.changed() == {}
    assert {task for task, _ in project.status()} == {f"store.{new}" for new in tasks.values()}
    see_it_undisturbed()

    # The state is lost.
    outputs = project.json("outputs")
    shutil.rmtree(project.path / ".formup")
    refusal = project.apply(status=2)
    assert "another state has set up a stack of this name" in refusal.stderr
    project.follow(refusal, "to take over what runs there")
    see_it_undisturbed()
    assert (project.changed(), project.json("outputs")) == ({}, outputs)

    # The founder leaves, though etcd still knows it as node1.
    project.edit("# protect: true", "protect: true", service)
    project.edit("[alpha, beta, gamma]", "[alpha, beta]")
    project.edit(f'"gamma": {json.dumps(addresses["gamma"])}, ', "")
    project.apply()
    assert etcd.members() == ["node2", "node3"]
    pids["node1"] = ""
    assert "store.enter is protected" in project.run("destroy", "--yes", status=2).stderr
    see_it_undisturbed()
    writer.done.set()
    writer.join()
    assert writer.acknowledged <= set(
        etcd.ctl("node3", "get", "load/", "--prefix", "--keys-only").split()
    )
