"""Names that lead to other machines than before: by another SSH config, or another nodes file."""

import shutil
import subprocess
import sys

import pytest

from tests.support.project import until
from tests.support.terminal import Terminal

DATA = "data: {run: echo create $(hostname) >> RECORD, teardown: echo erase $(hostname) >> RECORD}"


def lead(project, name="formup.yaml", **hosts):
    """Write a file in which each of these names leads to that host."""
    entries = ", ".join(f"{node}: {{ssh: {{host: node{n}}}}}" for node, n in hosts.items())
    tasks = f"name: test\ntasks: {{{DATA}}}\n" if name == "formup.yaml" else ""
    project.write(f"{tasks}nodes: {{{entries}}}\n", name)


def known(project):
    """All that the state says of units and nodes."""
    return project.json("status")["units"], project.json("stacks")[0]["nodes"]


@pytest.fixture
def fleet(project, hosts):
    """The stack is on the first two of four hosts. The SSH config `other` leads to the rest."""
    fleet = hosts(4)
    usual = fleet.ssh_config.read_text()
    other = "".join(f"Host node{n}\n{fleet.ssh_settings(f'node{n + 2}')}" for n in (1, 2))
    project.write(f"{other}Host *\n{usual}", "other")
    project.write(usual, "same")
    lead(project, db1=1, db2=2)
    project.apply("--ssh-config", project.env.pop("FORMUP_SSH_CONFIG"))
    project.take_record()
    return fleet


def test_another_ssh_config_is_verified_before_it_is_kept(project, fleet):
    project.write("ProxyCommand false\n", "dead")
    project.apply("--ssh-config", "dead", "--keep-going", "--link-timeout", "1", status=1)
    refused = project.apply("--ssh-config", "other", status=2)
    assert "their names lead to other machines" in refused.stderr
    assert project.json("plan")["kept"][0].endswith("/ssh_config")

    project.apply("--ssh-config", "same")
    assert project.json("plan")["kept"] == ["--ssh-config same"]
    logins = fleet.logins("node1")
    project.apply()
    project.run("rollback", "--yes")
    assert (fleet.logins("node1"), project.record()) == (logins, [])

    project.follow(refused, "if that is meant")
    assert sorted(project.record()) == ["create node3", "create node4"]


def test_a_limit_does_not_replace_the_machines_one_by_one(project, fleet):
    lead(project, "staging.yaml", db1=3, db2=4)
    slip = ("--nodes", "staging.yaml", "--limit", "db2")
    logins = fleet.logins("node1"), fleet.logins("node3")
    refused = project.apply(*slip, status=2)
    assert "would lose db1, db2" in refused.stderr
    project.run("adopt", "--yes", "--fresh", *slip, status=2)

    project.edit("data: {", "data: {protect: true, ")
    assert "data is protected" in project.apply(*slip, "--remove-node", "*", status=2).stderr
    assert (fleet.logins("node1"), fleet.logins("node3"), project.record()) == (*logins, [])

    project.edit("protect: true, ", "")
    project.follow(refused, "if that is meant")
    assert project.record() == ["create node4"]


def test_an_apply_that_is_declined_or_refused_leaves_the_state_as_it_was(project, fleet):
    before = known(project)
    lead(project, db1=1, db2=4)
    with Terminal(project, "apply") as terminal:
        terminal.answer("[y/N]", "n")
        assert terminal.wait() == 1
    assert known(project) == before

    lead(project, stage1=3, stage2=4)
    refused = project.apply(status=2).stderr
    assert "another environment's nodes" in refused
    assert "renamed" not in refused
    assert known(project) == before

    lead(project, db1=1, db2=2)
    assert "Nothing to do" in project.apply("--refresh").stdout


def test_a_running_unit_is_not_looked_for_on_the_other_environments_machines(project, fleet):
    project.edit("tasks: {", "tasks: {load: {run: echo load >> RECORD; GATE}, ")
    first = project.start()
    until(lambda: len(project.record()) == 2)
    first.kill()
    first.wait()
    project.apply("--ssh-config", "other", status=2)
    project.open_gate()
    project.apply()
    assert project.record() == ["load", "load"]


def test_names_that_shift_or_swap_among_the_same_machines_are_moves(project, hosts):
    hosts(3)
    lead(project, db1=1, db2=2, db3=3)
    project.apply()
    project.take_record()
    for names, moves in (("012", 3), ("102", 2), ("012", 2), ("123", 3)):
        lead(project, **{f"db{name}": host for host, name in enumerate(names, 1)})
        assert project.apply().stderr.count("this is the machine that was") == moves
    assert (project.record(), project.drift()) == ([], {})


def test_a_program_that_ignores_sigchld_and_moves_away_still_logs_in(project, hosts):
    project.tasks("t: {run: (exit 3) & wait $! || echo $? >> RECORD}", hosts(1).head)
    shutil.copy(project.env.pop("FORMUP_SSH_CONFIG"), project.path / "config")
    program = (
        "import formup, os, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
        "stack = formup.Stack(ssh_config='config'); os.chdir('/'); stack.apply()"
    )
    subprocess.run([sys.executable, "-c", program], cwd=project.path, env=project.env, check=True)
    assert project.record() == ["3"]
