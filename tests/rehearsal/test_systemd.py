"""The real systemd, on stand-ins that are this machine."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.needs import need_programs, need_root
from tests.support.project import until
from tests.support.rehearsal import HEAD, cgroup_of, printed, rehearse, running, shell

ONE = HEAD.replace("far[1:2]", "far1")
UNIT = """
unit:
  files:
    /etc/systemd/system/shop.service:
      content: "[Service]\\nExecStart=/bin/sleep 987\\n[Install]\\nWantedBy=multi-user.target\\n"
start: {run: systemctl enable --now shop}
"""
SERVICES = "systemctl list-units --plain --no-legend --type=service,timer --state=active,failed"


@pytest.fixture(autouse=True)
def _systemd():
    need_root()
    need_programs("systemctl")


def test_units_run_and_come_back_after_a_reboot_and_none_of_this_machines_does(project):
    project.tasks(
        UNIT
        + f"""
before: {{run: "touch /run/mark"}}
restart: {{reboot: true}}
after: {{run: "test ! -e /run/mark; test -e {project.path}/formup.yaml; {SERVICES} | cut -d. -f1"}}
""",
        ONE,
    )
    assert rehearse(project, "--keep")["far1"] == {
        "/etc/systemd/system/shop.service": "added",
        "/etc/systemd/system/multi-user.target.wants/shop.service": "added",
    }
    active = set(printed(project, "after")["far1"])
    assert active - {"dbus"} == {"shop", "systemd-journald", "systemd-tmpfiles-setup"}
    boot = shell(project, "far1", "cat /proc/sys/kernel/random/boot_id")
    shell(project, "far1", "systemctl reboot", status=(0, 1, 129, 137, 143))
    again = (
        f"test $(cat /proc/sys/kernel/random/boot_id) != {boot.strip()}; systemctl is-active shop"
    )
    until(lambda: shell(project, "far1", again, status=tuple(range(256))) == "active\n")


def test_systemd_boots_only_for_whoever_asks_and_answers_that_one(project):
    project.tasks("t: {run: 'true', sudo: true}\nrestart: {reboot: true}", ONE)
    rehearse(project, "--keep")
    assert "journald" not in shell(project, "far1", "ps -e -o args")
    # Descriptors travel with this request.
    assert shell(project, "far1", "echo hello | systemd-run --quiet --pipe cat") == "hello\n"
    assert "journald" in shell(project, "far1", "ps -e -o args")


@pytest.mark.parametrize("victim", ["formup", "its supervisor"])
def test_a_kill_leaves_no_process_and_no_cgroup(project, victim):
    word = f"daemon-of-{project.path.parent.name}"
    project.write("sleep 1000", word)
    project.tasks(f"t: {{run: systemd-run --wait sh {project.path}/{word}}}", ONE)
    process = project.start("apply", "--rehearse")
    cgroup = cgroup_of(until(lambda: running(f"^/.*sh {project.path}/{word}"))[0])
    if victim == "its supervisor":
        os.kill(int(running(f"_rehearsal.supervisor {process.pid}$")[0]), signal.SIGKILL)
    process.kill()
    until(lambda: not running(word))
    if victim == "its supervisor":
        project.tasks("t: {run: 'true'}", ONE)
        rehearse(project)
    until(lambda: not list(Path("/sys/fs/cgroup").glob(f"*/{cgroup.name}")) and not cgroup.exists())


@pytest.mark.parametrize("project", ["nobody", "nobody with ids"], indirect=True)
def test_without_root_it_says_what_it_lacks_and_boots_in_a_delegated_cgroup(project, delegated):
    project.tasks(UNIT, ONE)
    said = project.run("apply", "--rehearse", status=1).stderr
    assert "is not yours to write to" in said
    assert "systemd-run --user --scope -p Delegate=yes" in said
    join = 'echo 0 > "$0/cgroup.procs"; exec "$@"'
    project.command = ["sh", "-ec", join, delegated, *project.command]
    project.tasks(UNIT + "ask: {run: systemctl is-active shop}", ONE)
    rehearse(project)
    project.command = project.command[4:]
    assert printed(project, "ask") == {"far1": ["active"]}
    assert not list(delegated.glob("formup-*"))
