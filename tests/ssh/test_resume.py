"""A killed controller, a cut link, a dead node: field failures of other tools, on real sshd."""

import os
import signal

import pytest

from rig import fleet as rig
from tests.support.project import is_running, until

SLOW = """
slow:
  outputs: [x]
  run: |
    echo start >> RECORD
    echo before
    GATE
    echo after
    echo value > $FORMUP_OUTPUTS/x
    echo end >> RECORD
    exit 0
next:
  inputs: {x: "{{ tasks.slow.here.x }}"}
  run: echo next $x >> RECORD
"""
ALL = ["start", "end", "next value"]


@pytest.fixture
def fleet(hosts):
    return hosts(1)


def running(project, fleet, tasks=SLOW, *args):
    project.tasks(tasks, fleet.head)
    controller = project.start("apply", "--yes", *args)
    until(project.record)
    return controller


def kill(controller):
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()


def slow_log(project):
    return project.json("logs", "slow")[0]["output"]


def test_after_a_failed_step_the_earlier_ones_stay_done_and_their_outputs_flow(project, fleet):
    tasks = "t1: {outputs: [x], run: echo 1 >> RECORD; echo v > $FORMUP_OUTPUTS/x}\n"
    for n in range(2, 11):
        script = f"{'false; ' * (n == 7)}echo {n}$x >> RECORD"
        tasks += f"t{n}: {{step: {n}, inputs: {{x: '{{{{ tasks.t1.here.x }}}}'}}, run: {script}}}\n"
    project.tasks(tasks, fleet.head)
    project.apply(status=1)
    project.edit("false; ", "")
    project.apply()
    assert project.record() == ["1", *(f"{n}v" for n in range(2, 11))]


def test_a_restart_that_is_owed_survives_a_kill(project, fleet):
    project.tasks(
        """
        config: {files: {conf: {content: old}}}
        between: {run: "true"}
        restart: {watch: config, run: echo restart >> RECORD}
        """,
        fleet.head,
    )
    project.apply()
    project.take_record()
    project.edit("content: old", "content: new")
    project.edit('"true"', "echo between >> RECORD; GATE")
    controller = project.start()
    until(project.record)
    kill(controller)
    project.open_gate()
    project.apply()
    project.apply()
    assert project.record() == ["between", "restart"]


@pytest.mark.parametrize("ends", ["before the next apply", "during it"])
def test_the_next_apply_collects_what_a_killed_one_started(project, fleet, ends):
    kill(running(project, fleet))
    assert project.status()["slow", "node1"]["status"] == "detached"
    assert "collected" in project.json("plan")["units"][0]["reason"]
    if ends == "before the next apply":
        project.open_gate()
        until(lambda: "end" in project.record())
    second = project.start()
    if ends == "during it":
        until(lambda: "earlier run" in second.output())
        project.open_gate()
    assert second.wait() == 0
    assert (project.record(), slow_log(project)) == (ALL, "before\nafter\n")
    assert [run["status"] for run in project.json("history")] == ["done", "killed"]


def test_a_collected_failure_is_reported_and_not_run_again_at_once(project, fleet):
    kill(running(project, fleet, SLOW.replace("exit 0", "exit 7")))
    project.open_gate()
    assert project.apply(status=1).stderr.count("exit code 7") == 1
    assert project.record() == ["start", "end"]


def test_an_edited_task_waits_for_its_old_attempt(project, fleet):
    kill(running(project, fleet))
    project.tasks("other: {run: echo other >> RECORD}\nslow: {run: echo new >> RECORD}", fleet.head)
    second = project.start()
    until(lambda: "earlier run" in second.output())
    project.open_gate()
    assert (second.wait(), project.record()) == (0, ["start", "end", "other", "new"])


@pytest.mark.parametrize("fault", ["ssh killed", "sshd killed", "link frozen"])
def test_a_lost_link_is_made_again_and_the_unit_runs_once(project, fleet, fault):
    controller = running(project, fleet, SLOW, "--link-timeout", "3")
    until(lambda: slow_log(project) == "before\n")
    if fault == "ssh killed":
        os.kill(rig.children(controller.pid)[0], signal.SIGKILL)
    else:
        fleet.sh("node1", f"pkill -{'KILL' if 'killed' in fault else 'STOP'} -f '^sshd: root'")
    until(lambda: "connected again" in controller.output())
    project.open_gate()
    assert controller.wait() == 0
    assert (project.record(), slow_log(project)) == (ALL, "before\nafter\n")


def test_a_start_that_was_held_up_on_a_frozen_link_starts_nothing_later(project, hosts):
    fleet = hosts(2)
    controller = running(
        project,
        fleet,
        """
        first: {target: node2, run: echo first >> RECORD; GATE}
        second: {target: node1, needs: first, run: echo second >> RECORD}
        """,
        *("--link-timeout", "3"),
    )
    runner = fleet.sh("node1", "pgrep -f '^python3 -I'").strip()
    fleet.sh("node1", f"kill -STOP {runner}")
    project.open_gate()
    assert controller.wait() == 0
    fleet.sh("node1", f"kill -CONT {runner}")
    until(lambda: "python3" not in fleet.processes("node1"))
    assert project.record() == ["first", "second"]


def test_a_node_that_stays_away_leaves_the_unit_open(project, fleet):
    controller = running(project, fleet, SLOW, "--reconnect-timeout", "1")
    config = fleet.ssh_config.read_text()
    fleet.configure_ssh("ProxyCommand false\n")
    os.kill(rig.children(controller.pid)[0], signal.SIGKILL)
    assert controller.wait() == 1
    assert "may still be running" in controller.output()
    fleet.ssh_config.write_text(config)
    project.open_gate()
    project.apply()
    assert project.record() == ALL


def test_a_result_that_died_with_the_node_is_unknown_until_forced(project, fleet):
    controller = running(project, fleet)
    fleet.boot("node1")
    assert controller.wait() == 1
    project.open_gate()
    assert "--force slow@node1" in project.apply(status=1).stderr
    assert (project.status()["slow", "node1"]["status"], project.record()) == ("unknown", ["start"])
    project.apply("--force", "slow")
    assert project.record() == ["start", *ALL]


def test_an_idempotent_task_runs_again_by_itself(project, fleet):
    controller = running(project, fleet, SLOW.replace("slow:\n", "slow:\n  idempotent: true\n"))
    fleet.boot("node1")
    project.open_gate()
    assert (controller.wait(), project.record()) == (0, ["start", *ALL])


def test_a_script_that_outlives_its_runner_is_waited_for_and_unknown(project, fleet):
    controller = running(project, fleet, SLOW.replace("    echo after\n", ""))
    until(lambda: slow_log(project) == "before\n")
    fleet.sh("node1", "pkill -KILL python3")
    until(lambda: "connected again" in controller.output())
    assert project.status()["slow", "node1"]["status"] == "running"
    project.open_gate()
    assert (controller.wait(), project.record()) == (1, ["start", "end"])
    assert project.status()["slow", "node1"]["status"] == "unknown"


def test_status_shows_a_stuck_step_with_its_age_and_last_output(project, fleet):
    running(project, fleet)
    until(lambda: project.status()["slow", "node1"]["output"] == "before")
    assert "slow  node1  running  for " in project.run("status").stdout


def test_a_timeout_holds_without_a_controller(project, fleet):
    tasks = "stuck: {timeout: 5, run: echo x >> RECORD; sleep 600 & sleep 600}"
    controller = running(project, fleet, tasks)
    kill(controller)
    until(lambda: "sleep 600" not in fleet.processes("node1"))
    assert "timed out after 5s" in project.apply(status=1).stderr


def test_a_daemon_with_stdout_open_neither_hangs_its_task_nor_dies(project, fleet):
    daemon = "(GATE; seq 100000; echo alive >> RECORD) &"
    project.tasks(f"a:\n  run: |\n    {daemon}", fleet.head)
    project.apply()
    until(lambda: "python3" not in fleet.processes("node1"))
    project.open_gate()
    until(lambda: project.record() == ["alive"])
    until(lambda: "cat" not in fleet.processes("node1"))


def test_the_first_interrupt_waits_and_starts_nothing(project, fleet):
    controller = running(project, fleet)
    os.killpg(controller.pid, signal.SIGINT)
    until(lambda: "starting nothing new" in controller.output())
    project.open_gate()
    assert (controller.wait(), project.record()) == (130, ["start", "end"])
    assert project.plan() == {("next", "node1"): "create"}
    assert fleet.logins("node1") == 1


def test_the_second_interrupt_detaches(project, fleet):
    controller = running(project, fleet)
    ssh = rig.children(controller.pid)[0]
    os.killpg(controller.pid, signal.SIGINT)
    until(lambda: "starting nothing new" in controller.output())
    os.killpg(controller.pid, signal.SIGINT)
    assert (controller.wait(), is_running(ssh)) == (130, False)
    assert "To resume from here:\n    formup apply" in controller.output()
    project.open_gate()
    project.apply()
    assert project.record() == ALL


def test_a_second_apply_names_the_holder_or_waits_for_it(project, fleet):
    holder = running(project, fleet)
    assert f"pid {holder.pid}" in project.apply(status=4).stderr
    waiter = project.start("apply", "--yes", "--wait")
    until(lambda: "waiting" in waiter.output())
    kill(holder)
    project.open_gate()
    assert (waiter.wait(), project.record()) == (0, ALL)


def test_a_reboot_ends_only_with_a_new_boot_id(project, fleet):
    fleet.configure_sshd("node1", "SetEnv PATH=", "SetEnv PATH=/srv/bin:")
    fleet.sh("node1", "mkdir /srv/bin; cd /srv/bin; touch reboot; chmod +x reboot")
    fleet.file("node1", "srv/bin/reboot").write_text(f"echo reboot >> {project.record_file}")
    tasks = "restart: {reboot: true, check: echo check >> RECORD}\nnext: {run: echo next >> RECORD}"
    controller = running(project, fleet, tasks, "--reconnect-timeout", "1")
    # The shutdown ends the runner, but the old sshd answers for a while.
    fleet.sh("node1", "pkill python3")
    until(lambda: "connected again" in controller.output())
    # The new one refuses the key at first.
    keys = fleet.file("node1", "etc/fleet/authorized_keys")
    key = keys.read_text()
    fleet.stop("node1")
    keys.write_text("")
    fleet.boot("node1")
    until(lambda: fleet.file("node1", "sshd.log").read_text().count("authenticating user") > 5)
    assert project.record() == ["reboot"]
    fleet.sh("node1", f"echo '{key}' > /etc/fleet/authorized_keys")
    assert (controller.wait(), project.record()) == (0, ["reboot", "check", "next"])


def test_a_reboot_that_does_not_happen_fails(project, fleet):
    project.tasks("a: {reboot: ':', timeout: 1}", fleet.head)
    assert "did not restart" in project.apply(status=1).stderr


def test_a_rebuilt_machine_inherits_nothing(project, hosts):
    fleet = hosts(2)
    project.tasks("a: {run: echo a $FORMUP_NODE >> RECORD}", fleet.head)
    project.apply()
    project.take_record()
    fleet.rebuild("node2")
    project.edit("tasks:\n", "tasks:\n  b: {run: 'true'}\n")
    assert "not the machine that formup set up" in project.apply().stderr
    assert project.take_record() == ["a node2"]
    fleet.rebuild("node1")
    project.apply("--refresh")
    assert project.record() == ["a node1"]


def test_a_unit_on_a_machine_that_is_rebuilt_under_it_is_not_started_there(project, fleet):
    controller = running(project, fleet)
    fleet.rebuild("node1")
    assert (controller.wait(), project.record()) == (1, ["start"])
    project.open_gate()
    project.apply()
    assert project.record() == ["start", *ALL]


def test_an_old_attempt_is_collected_as_the_user_that_started_it(project, fleet):
    fleet.add_user("node1", "deploy")
    kill(running(project, fleet))
    project.edit("tasks:", "ssh: {user: deploy}\ntasks:")
    project.open_gate()
    project.apply()
    assert project.record() == ALL
