from tests.support.extensions import install_from_the_docs
from tests.support.hosts import PORT


def test_the_provider_in_the_docs_works(project, hosts):
    fleet = hosts(3)
    addresses = [host.address for host in fleet.hosts.values()]
    for address in addresses:
        project.write("", f"pool/{address}")
    fleet.configure_ssh(
        f"Host pool-*\n Port {PORT}\n IdentityFile {fleet.path}/key\n"
        f" UserKnownHostsFile {fleet.path}/leased\n StrictHostKeyChecking accept-new\n"
    )
    head = install_from_the_docs(project, "A provider of nodes").replace("/srv/pool", "pool")
    project.tasks(
        "a: {run: echo up $FORMUP_ADDRESS >> RECORD, teardown: echo down >> RECORD}", head
    )
    assert "unknown key 'pool'" in project.run("check", status=2).stderr

    project.env["PYTHONPATH"] = str(project.path / "site")
    assert list(project.plan()) == [("pool.web", "(pool)"), ("a", "web-new1"), ("a", "web-new2")]
    project.apply()
    assert sorted(project.take_record()) == [f"up {address}" for address in addresses[:2]]
    assert project.plan() == {}
    project.edit("count: 2", "count: 4")
    assert "apply of pool failed: IndexError" in project.apply(status=1).stderr
    project.edit("count: 4", "count: 3")
    project.apply()
    assert project.take_record() == [f"up {addresses[2]}"]
    project.edit("web:", "other:")
    project.edit("count: 3", "count: 0")
    project.apply()
    assert project.take_record() == ["down"] * 3
    assert {path.read_text() for path in (project.path / "pool").iterdir()} == {""}
    project.run("destroy", "--yes")
