"""New logins that a site's worker makes."""

import asyncio

import pytest

from formup._model.errors import SudoError
from formup._model.work import Node, Ssh
from formup._stack.executors.sites import version
from formup._transport.pins import PinnedHostKeys
from formup._transport.sites.frames import Open
from formup._transport.sites.transport import SiteTransport


def test_a_worker_logs_in_anew_for_new_groups_and_for_proof(project, site, monkeypatch):
    east = site("east", 1)
    east.hosts.add_user("node1", "deploy")
    east.hosts.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    east.worker()
    project.tasks(
        """
        join: {sudo: true, run: groupadd engine; usermod -aG engine deploy}
        joined: {run: id -Gn >> RECORD}
        """,
        "name: test\nssh: {user: deploy}\nroles: {app: {site: east, nodes: [east1]}}",
    )
    project.apply()
    assert project.record() == ["deploy engine"]

    async def main():
        node = Node("east1", "east1", ssh=Ssh(user="deploy"), site="east")
        opening, pins = (
            Open("test", "me", {"link_timeout": 30, "reconnect_timeout": 30}),
            PinnedHostKeys(project.path / "known_hosts"),
        )
        sites = SiteTransport(
            opening, version(), project.env, pins, lambda _: None, lambda _: False
        )
        try:
            await sites.greet(node, "root")
            await sites.log_in(node)
            east.hosts.sh("node1", "rm /etc/sudoers.d/deploy")
            with pytest.raises(SudoError):
                await sites.log_in(node)
        finally:
            await sites.close()

    monkeypatch.setenv("TEMPORAL_ADDRESS", project.env["TEMPORAL_ADDRESS"])
    asyncio.run(main())
