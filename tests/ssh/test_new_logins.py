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
