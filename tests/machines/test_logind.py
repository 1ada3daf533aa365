"""Machines whose logind kills what a login leaves behind."""

import os
import signal

from tests.support.project import until

SETUP = """
useradd --create-home deploy; useradd --system other
echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy
printf 'KillUserProcesses=yes\\nKillExcludeUsers=nobody\\nUserStopDelaySec=0\\n' \\
    >> /etc/systemd/logind.conf
systemctl restart systemd-logind
"""
TASK = "slow: {sudo: %s, run: 'echo start $(id -un) >> RECORD; GATE; echo end >> RECORD'}"


def write(project, fleet, login, sudo):
    project.tasks(TASK % sudo, f"{fleet.head}ssh: {{user: {login}}}\n")


def outlive_a_login(project, fleet, user):
    """Kill the controller during the task, and see the next apply collect the result."""
    project.record_file.with_name("gate").unlink(missing_ok=True)
    controller = project.start("apply", "--yes", "--force", "slow")
    until(lambda: project.record() or controller.poll() is not None)
    assert project.record(), controller.output()
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    until(lambda: not fleet.sh("node1", "systemctl list-units --no-legend 'session-*.scope'"))
    fleet.sh("node1", "while systemctl list-jobs | grep -q stop; do sleep 0.05; done")
    project.open_gate()
    project.apply()
    assert project.take_record() == [f"start {user}", "end"]
    return controller.output()


def test_roots_task_outlives_its_login(project, machines):
    fleet = machines(1)
    fleet.sh("node1", SETUP)
    write(project, fleet, "root", "false")
    outlive_a_login(project, fleet, "root")
    write(project, fleet, "root", "other")
    outlive_a_login(project, fleet, "other")
    until(lambda: "formup" not in fleet.sh("node1", "systemctl list-units --type scope"))


def test_another_users_task_outlives_its_login_or_does_not_start(project, machines):
    fleet = machines(1)
    fleet.sh("node1", SETUP)
    write(project, fleet, "deploy", "true")
    outlive_a_login(project, fleet, "root")

    # Without polkit, only root can let a user linger.
    for sudo in ("other", "false"):
        write(project, fleet, "deploy", sudo)
        refused = project.apply(status=1)
        assert ("KillUserProcesses" in refused.stderr, project.record()) == (True, [])
    assert "deploy" in project.run("run", "node1", "--", "id -un").stdout
    project.follow(refused, "to let deploy")
    outlive_a_login(project, fleet, "deploy")

    fleet.sh("node1", "loginctl disable-linger deploy; apt-get install -qq polkitd")
    write(project, fleet, "deploy", "other")
    assert "loginctl enable-linger" in outlive_a_login(project, fleet, "other")
