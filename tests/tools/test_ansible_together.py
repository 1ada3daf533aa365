"""Real Ansible, for many nodes in one run, over formup's links."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.project import ROOT, until
from tests.support.rehearsal import shell
from tests.support.tools import TRICKY, program

UNIT = ("site", "(localhost)")
PYTHON = "ansible_python_interpreter: /usr/bin/python3"


@pytest.fixture(autouse=True)
def ansible(project):
    """Put Ansible on the controller's path. The nodes have none."""
    path = program("ansible", "ansible-playbook")
    project.env["PATH"] = f"{path.parent}:{project.env['PATH']}"
    project.env["LC_ALL"] = "C.UTF-8"
    return path


def play(project, tasks, head, keys="", more=""):
    """Write a cluster file whose task `site` runs these tasks of Ansible together."""
    project.write(
        f"- hosts: all\n  gather_facts: false\n  vars: {{{PYTHON}}}\n  tasks:\n{tasks}", "site.yml"
    )
    site = f"site: {{ansible: {{playbook: site.yml, together: true}}, {keys}}}"
    project.tasks(f"{site}\n{more}", head)


def test_a_playbook_gives_the_same_records_alone_together_and_in_a_rehearsal(
    project, hosts, ansible, tmp_path
):
    fleet = hosts(3, isolated=True)
    case, own = ROOT / "tests/cases/ansible-together", tmp_path / "own"

    def take_records():
        return {name: fleet.sh(name, "cat /srv/record; rm /srv/*") for name in fleet.hosts}

    shutil.copytree(case, own)
    subprocess.run(
        [ansible, "-i", "inventory/hosts", "-e", "greeting=hello", "site.yml"],
        cwd=own,
        env=project.env | {"ANSIBLE_SSH_ARGS": f"-F {fleet.ssh_config}", "ANSIBLE_PIPELINING": "1"},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    expected = take_records()
    assert expected["node2"].splitlines()[1:] == [
        "drain node3 of ['node3']",
        "enable node3",
        "drain node1 of ['node1']",
        "enable node1",
    ]
    assert "joined with key of node3" in expected["node1"]

    shutil.copytree(case, project.path, dirs_exist_ok=True)
    project.tasks(
        """
        site:
          inputs: {greeting: hello}
          outputs: [leader]
          ansible: {playbook: site.yml, together: true}
        follow: {run: echo "$FORMUP_NODE" >> /srv/followed, watch: site}
        """,
        "name: test\noutputs: {leader: '{{ tasks.site.primary.leader }}'}",
    )
    nodes = ("--nodes", "inventory/hosts")
    project.env["XDG_RUNTIME_DIR"] = str(tmp_path)
    project.apply("--rehearse", "--keep", *nodes)
    try:
        assert {name: shell(project, name, "cat /srv/record") for name in expected} == expected
    finally:
        project.run("destroy", "--rehearse", "--yes")
    assert not (project.path / "fetched").exists()

    assert project.changed(*nodes) == {"site": True, "follow": True}
    assert {name: fleet.file(name, "srv/record").read_text() for name in expected} == expected
    assert project.json("outputs") == {"leader": "node3"}
    assert (project.path / "fetched/key").read_text() == "key of node3"
    assert "PLAY RECAP" in project.run("logs", "site", "node1").stdout
    assert project.plan() == {}

    fleet.sh("node1", "echo edited > /srv/db.conf")
    assert project.drift() == {"site": "would change 'db : Configure' on node1"}
    assert fleet.sh("node1", "cat /srv/db.conf") == "edited\n"
    project.apply("--force", "site")
    followed = {name: len(fleet.sh(name, "cat /srv/followed").split()) for name in fleet.hosts}
    assert followed == {"node1": 2, "node2": 1, "node3": 1}


def test_it_goes_through_a_bastion_and_a_sudo_that_wants_a_password(project, hosts):
    fleet = hosts(2)
    fleet.add_user("node2", "deploy", password="s3same-open")
    fleet.sh("node2", "echo 'deploy ALL=(ALL) ALL' > /etc/sudoers.d/deploy")
    project.env["FORMUP_SUDO_PASSWORD"] = "s3same-open"
    big = os.urandom(5 << 20)
    (project.path / "big").write_bytes(big)
    play(
        project,
        """\
    - shell: echo "$(id -un) in $PWD"
      register: plain
    - {command: id -un, become: true, register: became}
    - {command: id -un, vars: {ansible_user: root}, register: other}
    - {raw: "head -c 5000000 /dev/zero | tr '\\\\0' x; echo sorry >&2", register: long}
    - copy: {src: big, dest: /srv/big}
      become: true
    - fetch: {src: /srv/big, dest: back, flat: true}
    - copy:
        dest: /srv/deploy/said
        content: >-
          {{ plain.stdout }} {{ became.stdout }} {{ other.stdout }} {{ long.stdout | length }}
          {{ long.stderr | trim }} {{ text }}
""",
        "name: test\nparams: {text: {secret: true}}\n"
        "roles: {app: {nodes: [node2], ssh: {user: deploy, jump: node1}}}",
        "inputs: {text: '{{ params.text }}'}",
    )
    project.apply("-P", f"text={TRICKY}")
    said = fleet.file("node2", "srv/deploy/said").read_text()
    assert said == f"deploy in /srv/deploy root root 5000000 sorry {TRICKY}"
    assert (project.path / "back").read_bytes() == big
    assert fleet.sh("node2", "grep -rlF '6 * 7' /root /srv/deploy/.formup || true") == ""


def test_a_playbook_waits_for_the_next_apply_when_formup_is_killed(project, hosts):
    fleet = hosts(2)
    play(
        project,
        """\
    - shell: echo first >> RECORD; GATE
    - shell: echo second >> RECORD
""",
        fleet.head,
    )
    run = project.start()
    until(lambda: project.record() == ["first", "first"])
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    project.open_gate()
    assert project.plan() == {UNIT: "create"}
    assert project.changed() == {"site": True}
    assert project.record() == ["first", "first", "second", "second"]


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_lost_result_is_unknown_and_the_playbook_is_not_started_again(project, hosts, comes_back):
    fleet = hosts(1)
    play(project, "    - raw: echo started >> RECORD; GATE\n      loop: [1]\n", fleet.head)
    run = project.start("apply", "--yes", "--reconnect-timeout", "60" if comes_back else "0.2")
    until(project.record)
    fleet.boot("node1") if comes_back else fleet.stop("node1")
    assert run.wait() == 1
    fleet.boot("node1")
    assert "the result of its command is lost" in run.output()
    project.open_gate()
    refused = project.apply(status=1)
    assert project.record() == ["started"]
    project.follow(refused, "to run it again" if comes_back else "if it is done there")
    assert project.record() == (["started", "started"] if comes_back else ["started"])
    assert project.plan() == {}


def test_a_rollback_runs_the_playbook_of_then_with_the_passwords_of_today(project):
    play(
        project,
        """\
    - shell: echo "old {{ lookup('password', 'credentials/db') }} {{ own }}" >> RECORD
      run_once: true
    - {copy: {src: key, dest: RECORD.key, mode: preserve}, run_once: true}
""",
        "name: test\nroles: {app: {nodes: {local: 2}}}",
        "inputs: {own: 'for {{ node.name }}'}",
    )
    (project.path / "key").touch(0o600)
    project.apply()
    project.edit("old", "new", "site.yml")
    project.apply()
    project.run("rollback", "--yes", "--to", "1")
    password = (project.path / "credentials/db").read_text().strip()
    assert project.record() == [f"{age} {password} for app1" for age in ("old", "new", "old")]
    assert project.record_file.with_suffix(".key").stat().st_mode & 0o777 == 0o600


def test_a_node_that_pulls_takes_part_and_one_that_is_left_out_stays_owed(project, server):
    server.start()
    head = "name: test\nroles: {app: {nodes: [far], transport: pull}, near: {nodes: {local: 1}}}"
    project.tasks(
        """
        site:
          ansible:
            together: true
            gather_facts: false
            tasks:
              - raw: echo "{{ inventory_hostname }} of {{ ansible_play_hosts | length }}" >> RECORD
        """,
        head,
    )
    project.follow(project.apply("--limit", "near1", status=2), "to leave it owed")
    assert project.take_record() == ["near1 of 1"]
    server.enroll("far")
    assert project.json("plan")["units"][0]["reason"] == "it is still owed on far"
    project.apply()
    assert sorted(project.record()) == ["far of 2", "near1 of 2"]
    assert not list(project.path.glob(".formup-*"))


def test_a_module_runs_from_bytecode_and_its_arguments_stay_as_they_are(project):
    module = (
        "from ansible.module_utils import basic\n"
        "module = basic.AnsibleModule({'text': {}})\n"
        "module.exit_json(said=basic.__file__.rpartition('/')[2] + ' ' + module.params['text'])\n"
    )
    project.write(f"#!/usr/bin/python\n{module}", "library/tell.py")
    tasks = (
        "  - {tell: {text: \"a\\nzip_data='UEsDB'\"}, register: told}\n"
        '  - set_stats: {data: {said: "{{ told.said }}"}}\n'
    )
    head = "name: test\nroles: {app: {nodes: {local: 1}}}\n"
    play(
        project, tasks, head + "outputs: {said: '{{ tasks.site.primary.said }}'}", "outputs: [said]"
    )
    project.apply()
    assert project.json("outputs") == {"said": "basic.pyc a\nzip_data='UEsDB'"}
