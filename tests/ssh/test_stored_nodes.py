"""A host that a release has set up stays that state's own. It needs none of the tools for that."""

import pytest

from tests.support.needs import need_programs
from tests.support.stored import activity, planned, restore, restore_nodes

pytestmark = pytest.mark.state_file


@pytest.mark.parametrize(("case", "task"), [("tools", "hello"), ("heat", "component")])
def test_a_host_with_the_released_token_and_journal_runs_nothing_again(project, hosts, case, task):
    need_programs("busybox", "nsenter")
    fleet = hosts(1, isolated=True)
    arguments = restore(project, f"format-3/{case}")
    restore_nodes(project, fleet.file("node1", "root/.formup"))
    # Should the case's `reboot` run again, it finds this one and fails.
    fleet.configure_sshd("node1", "SetEnv PATH=", "SetEnv PATH=/srv/bin:")
    fleet.sh("node1", "mkdir /srv/bin; ln -s /bin/false /srv/bin/reboot")

    assert activity(project, "--refresh", *arguments) == []
    assert activity(project, "--force", task, *arguments) == [(task, "node1")]
    assert planned(project, *arguments)[0] == []


def test_facts_that_the_release_lacked_are_gathered_when_read_and_change_no_other(project, hosts):
    fleet = hosts(1, isolated=True)
    restore(project, "format-3/tools")
    restore_nodes(project, fleet.file("node1", "root/.formup"))
    before = project.json("nodes")[0]["facts"]
    new = "  new: {inputs: {lo: '{{ node.facts.interfaces.lo[0] }}'}, run: echo $lo >> RECORD}\n"
    project.edit("\ntasks:\n", f"\ntasks:\n{new}")
    assert activity(project) == [("new", "node1")]
    assert project.record() == ["127.0.0.1"]
    assert project.json("nodes")[0]["facts"].items() > before.items()
