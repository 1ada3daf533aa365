import subprocess

from tests.support.needs import need_programs
from tests.support.project import ROOT

ETCD = ("-f", ROOT / "examples/etcd/formup.yaml", "--state", "state.db")


def etcdctl(endpoint, *args):
    command = ["etcdctl", "--endpoints", endpoint, *args]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_it_comes_up_is_left_alone_and_goes_away(project, hosts):
    need_programs("etcd", "etcdctl")
    fleet = hosts(3)
    project.apply(*ETCD)
    endpoints = project.json("outputs", *ETCD)["endpoints"].split(",")
    etcdctl(endpoints[0], "put", "greeting", "hello")
    assert etcdctl(endpoints[2], "get", "greeting", "--print-value-only") == "hello\n"

    assert [fleet.logins(name) for name in fleet.hosts] == [1, 1, 1]
    assert "Nothing to do" in project.apply(*ETCD).stdout
    assert [fleet.logins(name) for name in fleet.hosts] == [1, 1, 1]

    project.run("destroy", "--yes", *ETCD)
    for name in fleet.hosts:
        assert not [word for word in ("etcd ", "python", "cat") if word in fleet.processes(name)]
