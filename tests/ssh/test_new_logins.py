"""A new login is one that sshd has judged anew, whatever is still open."""

import asyncio
import subprocess

import pytest

from formup._model.errors import NodeError, SudoError
from formup._model.work import Node, Ssh
from tests.support.transport import runners

NODE = Node("node1", "node1", ssh=Ssh(user="deploy"))


@pytest.fixture
def fleet(hosts):
    """One host with the sudoer `deploy`, and a ControlMaster in the SSH config."""
    fleet = hosts(1)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    fleet.configure_ssh(f"ControlMaster auto\nControlPath {fleet.path}/%r\nControlPersist 60\n")
    yield fleet
    argv = ["ssh", "-F", fleet.ssh_config, "-O", "exit", "deploy@node1"]
    subprocess.run(argv, capture_output=True, check=False)


def test_a_lock_out_is_found_though_the_link_and_the_master_live_on(project, fleet):
    async def main():
        async with runners(project, fleet) as transport:
            await transport.greet(NODE)
            await transport.log_in(NODE)
            assert fleet.logins("node1") == 2
            fleet.sh("node1", "mv /etc/fleet/authorized_keys /etc/fleet/away")
            with pytest.raises(NodeError, match="Permission denied") as refusal:
                await transport.log_in(NODE)
            assert "ssh -S none -l deploy node1" in refusal.value.remedy
            assert await transport.facts(NODE)

    asyncio.run(main())


def test_a_new_login_is_tried_until_sshd_takes_it(project, fleet):
    def mend(_notice):
        fleet.sh("node1", "mv /etc/fleet/away /etc/fleet/authorized_keys")

    async def main():
        async with runners(project, fleet, mend, patience=60) as transport:
            fleet.sh("node1", "mv /etc/fleet/authorized_keys /etc/fleet/away")
            await transport.log_in(NODE)

    asyncio.run(main())
    assert fleet.logins("node1") == 1


def test_a_new_login_proves_sudo_only_where_the_run_has_used_it(project, fleet):
    async def main():
        async with runners(project, fleet) as used, runners(project, fleet) as unused:
            await used.greet(NODE, "root")
            await used.log_in(NODE)
            fleet.sh("node1", "rm /etc/sudoers.d/deploy")
            await unused.log_in(NODE)
            with pytest.raises(SudoError):
                await used.log_in(NODE)

    asyncio.run(main())


HEAD = "name: test\nssh: {user: deploy}\nroles: {app: {nodes: [node1]}}\n"


def test_later_tasks_have_the_groups_that_an_earlier_one_has_set(project, fleet):
    project.tasks(
        """
        before: {run: id -Gn >> RECORD}
        other: {sudo: true, run: groupadd unrelated}
        same: {run: id -Gn >> RECORD}
        join: {sudo: true, run: groupadd engine; usermod -aG engine deploy}
        joined: {run: id -Gn >> RECORD}
        leave: {run: sudo gpasswd -d deploy engine}
        left: {run: id -Gn >> RECORD}
        """,
        HEAD,
    )
    assert "reconnecting" not in project.apply().stderr
    assert project.record() == ["deploy", "deploy", "deploy engine", "deploy"]
    assert fleet.logins("node1") == 3


def test_a_master_from_before_the_change_is_passed_over_by_the_next_run(project, fleet):
    project.tasks("join: {sudo: true, run: groupadd engine; usermod -aG engine deploy}", HEAD)
    project.apply()
    assert "deploy engine" in project.run("run", "node1", "--", "id", "-Gn").stdout


def test_a_sudo_user_gets_new_groups_without_a_new_login(project, fleet):
    fleet.add_user("node1", "app")
    fleet.sh("node1", "echo 'app ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/app; groupadd engine")
    project.tasks(
        """
        join: {sudo: app, run: sudo usermod -aG engine app}
        joined: {sudo: app, run: id -Gn >> RECORD}
        """,
        HEAD,
    )
    project.apply()
    assert project.record() == ["app engine"]
    assert fleet.logins("node1") == 1


def test_a_login_that_never_has_the_listed_groups_is_not_repeated(project, hosts):
    fleet = hosts(1)
    forced = 'ForceCommand exec setpriv --groups 4242 sh -c "$SSH_ORIGINAL_COMMAND"'
    fleet.configure_sshd("node1", "UsePAM no", f"UsePAM no\n{forced}")
    project.tasks(
        """
        first: {run: id -G >> RECORD}
        join: {run: groupadd engine; usermod -aG engine root}
        second: {run: id -G >> RECORD}
        third: {run: id -G >> RECORD}
        """,
        fleet.head,
    )
    result = project.apply()
    assert "even a new login lacks some of its user's groups" in result.stdout + result.stderr
    assert project.record() == ["0 4242"] * 3
    assert fleet.logins("node1") == 2


@pytest.mark.parametrize("user", ["deploy", "root"])
def test_an_agent_takes_up_the_groups_that_its_user_joins(project, fleet, server, user):
    project.tasks(
        f"""
        join: {{sudo: true, run: "groupadd a; groupadd b; usermod -aG a,b {user}"}}
        joined: {{run: id -Gn >> RECORD}}
        """,
        "name: test\nnodes: {far1: {transport: pull}}",
    )
    server.start()
    command = project.run("enroll", "--no-service", "far1").stdout
    argv = ["ssh", "-F", fleet.ssh_config, "-S", "none", f"{user}@node1", "sh"]
    subprocess.run(argv, input=command, text=True, check=True)
    project.apply()
    assert project.record() == [f"{user} a b"]
