import base64
import json
import re
import shutil

import pytest

from tests.support.aws import group
from tests.support.project import until

HELLO = "hello: {run: echo $FORMUP_NODE >> RECORD}"


def test_a_host_key_is_pinned_to_the_instance_and_not_to_its_address(project, account):
    aws = account()
    project.tasks(HELLO, group(count=1))
    project.apply()
    (first,) = aws.on
    aws.ec2.terminate_instances(InstanceIds=[first])
    project.apply()
    (second,) = aws.on
    assert project.record() == [first, second]

    aws.hosts.configure_ssh("Host i-*\n StrictHostKeyChecking no\n")
    key = aws.hosts.file("node1", "etc/fleet/host_key")
    aws.hosts.sh(
        "node1", f"rm /etc/fleet/{key.name}; ssh-keygen -qt ecdsa -N '' -f /etc/fleet/{key.name}"
    )
    aws.boot(second)
    told = project.apply("--force", "hello", status=1).stderr
    assert "the host key has changed" in told
    assert (f"terminate the instance {second}" in told, "forget" in told) == (True, False)
    aws.prints_keys = False
    told = project.apply("--force", "hello", status=1).stderr
    assert re.search(f"formup forget .*{second}", told), told
    assert project.record() == [first, second]


def test_a_colleague_has_the_pin_once_the_console_has_scrolled(project, account):
    aws = account()
    project.tasks(HELLO, group(count=1))
    project.apply()
    aws.prints_keys = False
    project.run("state", "export", "--out", "stack.db")
    shutil.rmtree(project.path / ".formup")
    project.run("state", "import", "stack.db")
    project.apply("--force", "hello")
    assert project.record() == [*aws.on, *aws.on]


def test_a_pin_from_the_file_beside_the_state_moves_in_and_goes_with_its_machine(project, account):
    aws = account()
    project.tasks(HELLO, group(count=1))
    project.apply()
    (name,) = aws.on
    key = " ".join(aws.consoles[name].splitlines()[1].split()[:2])
    aws.prints_keys = False
    project.run("forget", name)
    project.edit("m5.large", "m5.large, boot_timeout: 0")
    assert "the host key is not known" in project.apply(status=1).stderr

    earlier = project.path / ".formup/known_hosts"
    earlier.write_text(f"\n{name} {key}\n\ni-0123456789 {key}\n")
    project.run("state", "export", "--out", "with.db")
    assert key.encode() in (project.path / "with.db").read_bytes()
    assert earlier.read_text().split() == ["i-0123456789", *key.split()]
    project.run("run", name, "--", "true")
    project.run("destroy", "--yes")
    project.run("state", "export", "--out", "without.db")
    assert key.encode() not in (project.path / "without.db").read_bytes()


def test_an_instance_that_is_still_booting_is_waited_for(project, account):
    aws = account()
    aws.boots = aws.prints_keys = False
    project.tasks(HELLO, group(count=1))
    run = project.start()
    until(lambda: "waiting for it to boot" in run.output())
    aws.boot(*aws.on)
    asked = len(aws.calls)
    until(lambda: len(aws.calls) > asked + 1)
    assert project.record() == []
    aws.prints_keys = True
    assert (run.wait(), project.record()) == (0, list(aws.on))


def test_without_keys_on_the_console_the_users_own_ssh_settings_decide(project, account):
    aws = account()
    aws.prints_keys = False
    project.tasks(HELLO, group("boot_timeout: 0", count=1))
    assert "the host key is not known" in project.apply(status=1).stderr
    host = aws.hosts.hosts["node1"]
    proxy = f"sh -c 'echo via %h >> {project.record_file}; busybox nc {host.address} %p'"
    aws.hosts.configure_ssh(f"Host i-*\n StrictHostKeyChecking accept-new\n ProxyCommand {proxy}\n")
    project.apply()
    (name,) = aws.on
    assert project.record() == [f"via {name}", name]
    assert f"\n{name} ssh-ed25519" in (aws.hosts.path / "known_hosts").read_text()


def test_a_console_that_may_not_be_read_lets_no_key_in(project, account):
    aws = account()
    aws.hosts.configure_ssh("Host i-*\n StrictHostKeyChecking accept-new\n")
    aws.refuse("ec2:GetConsoleOutput", "UnauthorizedOperation", status=403)
    project.tasks(HELLO, group(count=1))
    assert "allow ec2:GetConsoleOutput" in project.apply(status=1).stderr
    assert project.record() == []


@pytest.fixture
def inside(account, server):
    """The server has to end before the test leaves the hosts' network."""
    return account(2), server


def test_nodes_that_pull_join_with_no_credential_in_their_user_data(project, inside):
    aws, server = inside
    tasks = """
    token: {once: true, run: echo s3cret-token > $FORMUP_OUTPUTS/t, outputs: {t: {secret: true}}}
    join: {inputs: {t: "{{ tasks.token.primary.t }}"}, run: echo $FORMUP_NODE $t >> RECORD}
    """
    project.tasks(tasks, group(count=1, role="transport: pull"))
    assert "formup serve" in project.apply(status=2).stderr
    server.start()
    project.apply()
    ((first, host),) = aws.on.items()
    config = aws.hosts.file(host, f"root/.formup/agent/{first}/config.json")
    credential = json.loads(config.read_text())["credential"]
    data = aws.ec2.describe_instance_attribute(InstanceId=first, Attribute="userData")
    script = base64.b64decode(data["UserData"]["Value"]).decode()
    assert script.endswith(f"join(*('{server.url}', ''))\n")
    digest = aws.consoles[first].split()[-1]
    assert server.ask("GET", "/agent/join", token=digest)[0] == 401
    assert server.ask("GET", "/agent/program", token=credential)[0] == 200

    project.edit("m5.large", "m5.xlarge")
    project.apply()
    (second,) = aws.on
    assert project.record() == [f"{first} s3cret-token", f"{second} s3cret-token"]
    assert server.ask("GET", "/agent/program", token=credential)[0] == 401
    assert [aws.hosts.logins(name) for name in aws.hosts.hosts] == [0, 0]
