"""`formup do`: work that is asked for, and leaves the stack as it is."""

import json
import os
import signal

import pytest

import formup
from tests.support.project import until

STACK = """
    name: test
    params:
      version: 1
      password: {generate: 16}
    roles:
      app: {nodes: {local: 2}}
    tasks:
      setup:
        inputs: {version: "{{ params.version }}"}
        run: echo "setup $version" >> RECORD; echo "id$version-$FORMUP_NODE" > "$FORMUP_OUTPUTS/id"
        outputs: [id]
        teardown: echo down >> RECORD
"""
BACKUP = """
    procedures:
      backup:
        description: Saves the data
        params:
          to: {default: backups, description: A folder}
        tasks:
          dump:
            only: primary
            inputs:
              line: "{{ tasks.setup.here.id }} {{ params.version }} {{ params.to }}"
              password: "{{ params.password }}"
            run: |
              echo "dump $line" | tee dump >> RECORD
              echo "with $password"; echo 7 > "$FORMUP_OUTPUTS/size"
            outputs: [size]
          note: {files: {noted: {content: x}}}
          keep: {only: primary, fetch: {"{{ params.to }}/dump": dump}}
        outputs:
          size: "{{ tasks.dump.primary.size }}"
          password: "{{ params.password }}"
"""


def do(project, *args, **options):
    return project.run("do", "--yes", *args, **options)


def test_a_backup_runs_anew_each_time_and_leaves_the_stack_as_it_was(project):
    project.write(STACK + BACKUP)
    assert "has not been applied" in do(project, "backup", status=2).stderr
    project.apply("-P", "version=2")
    project.edit('echo "setup', 'echo "pending')
    project.run("plan", "--out", "saved")
    before = project.json("plan"), project.json("status"), project.json("stacks")
    project.take_record()

    assert "backup  Saves the data\n    -P to=...  A folder" in project.run("do").stdout
    assert "did you mean 'backup'" in do(project, "bakup", status=2).stderr
    assert "did you mean 'to'" in do(project, "backup", "-P", "too=x", status=2).stderr
    assert "Plan: 4 to run" in project.run("plan", "--procedure", "backup").stdout
    assert project.json("graph", "--procedure", "backup")[0]["name"] == "do:backup.dump"
    assert "asked for" in project.run("why", "do:backup").stdout
    assert "id2-app1 2 x" in project.run("show", "do:backup.dump", "app1", "-P", "to=x").stdout
    assert "size = 7\npassword = ***" in do(project, "backup", "-P", "to=nightly").stdout
    shown = do(project, "backup", "--json", "--show-secrets", "-P", "version=9").stdout
    password = json.loads(shown.splitlines()[-1])["outputs"]["password"]
    assert project.take_record() == ["dump id2-app1 2 nightly", "dump id2-app1 9 backups"]
    assert (project.path / "nightly/dump").read_text() == "dump id2-app1 2 nightly\n"

    assert (project.json("plan"), project.json("status"), project.json("stacks")) == before
    assert [run["command"] for run in project.json("history")] == [*["do backup"] * 2, "apply"]
    assert "with ***" in project.run("logs", "backup").stdout
    assert password.encode() not in project.stored()
    project.run("report", "--out", "run.html")
    assert "do:backup.dump" in (project.path / "run.html").read_text()
    project.follow(do(project, "backup", "--resume", status=2), "to call it anew")
    project.take_record()

    project.run("apply", "--plan", "saved")
    project.run("rollback", "--yes", "--to", "1")
    project.write(STACK)
    project.apply()
    assert project.take_record() == ["pending 2"] * 2 + ["setup 2"] * 2


RESTART = """
    procedures:
      restart:
        params: {reason: {type: string}, token: {secret: true, default: none-at-all}}
        tasks:
          each:
            rollout: {window: 1}
            inputs: {reason: "{{ params.reason }}", token: "{{ params.token }}"}
            tasks:
              drain: {around: true, run: 'echo "drain $FORMUP_NODE" >> RECORD'}
              work:
                run: |
                  echo "work $FORMUP_NODE $reason $token" >> RECORD
                  echo $PPID > pid
                  if test -e slow; then GATE; fi
                  test ! -e broken
              enable: {around: true, run: 'echo "enable $FORMUP_NODE" >> RECORD'}
"""


def test_a_call_is_resumed_with_its_parameters_and_repeats_nothing(project):
    project.write(STACK + RESTART)
    project.run("check")
    project.apply()
    project.take_record()
    assert "'reason' has no value" in do(project, "restart", status=2).stderr
    (project.work("app2") / "broken").touch()
    failed = do(project, "restart", "-P", "reason=why", "-P", "token=hush-hush", status=1)
    assert "--resume" in failed.stderr
    assert b"hush-hush" not in project.stored()
    assert project.take_record()[-2:] == ["drain app2", "work app2 why hush-hush"]
    assert project.plan() == {}
    project.apply()

    assert "another value" in do(project, "restart", "--resume", "-P", "reason=x", status=2).stderr
    (project.work("app2") / "broken").unlink()
    project.edit('echo "work', 'echo "mended')
    do(project, "restart", "--resume")
    assert project.take_record() == ["mended app2 why hush-hush", "enable app2"]

    # A new call takes the node first that the last one has left drained.
    (project.work("app2") / "broken").touch()
    failed = do(project, "restart", "-P", "reason=a", "--limit", "app2", status=1)
    project.take_record()
    do(project, "restart", "--resume", "--assume", "each.work")
    assert project.take_record() == ["enable app2"]
    do(project, "restart", "-P", "reason=b", "--limit", "app2", status=1)
    (project.work("app2") / "broken").unlink()
    project.take_record()
    assert "starts over" in do(project, "restart", "-P", "reason=c").stderr
    assert [line.split()[1] for line in project.take_record()] == ["app2"] * 3 + ["app1"] * 3

    do(project, "restart", "-P", "reason=d", "--without", "app1")
    do(project, "restart", "--resume")
    assert [line.split()[1] for line in project.take_record()] == ["app2"] * 3 + ["app1"] * 3


def test_an_apply_waits_for_a_killed_call_whose_unknown_result_is_never_repeated(project):
    project.write(STACK + RESTART)
    project.apply()
    project.take_record()
    (project.work("app1") / "slow").touch()
    call = project.start("do", "--yes", "restart", "-P", "reason=why")
    worker = until(lambda: (pid := project.work("app1") / "pid").exists() and pid.read_text())
    call.kill()
    call.wait()
    assert project.status()["do:restart.each.work", "app1"]["status"] == "detached"
    apply = project.start("apply", "--yes", "-P", "version=2")
    until(lambda: "started by an earlier run" in apply.output())
    assert project.take_record() == ["drain app1", "work app1 why none-at-all"]
    os.kill(int(worker), signal.SIGKILL)
    project.open_gate()
    assert apply.wait() == 0, apply.output()
    assert project.take_record() == ["setup 2"] * 2

    held = do(project, "restart", "--resume", status=1)
    assert project.take_record() == []
    project.follow(held, "if it is done there")
    assert project.take_record()[:2] == ["enable app1", "drain app2"]
    project.run("destroy", "--yes")
    assert project.json("stacks")[0]["units"] == 0


LEADER = """
    name: test
    roles:
      db:
        nodes: {local: 3}
        primary: {probe: 'test "$(cat RECORD.leader)" = "$FORMUP_NODE"'}
        services: [db]
"""
SERVICE = """
    params: {heir: db3}
    tasks:
      lead: {only: primary, run: 'echo "$FORMUP_NODE" > "$FORMUP_OUTPUTS/at"', outputs: [at]}
    procedures:
      switchover:
        tasks:
          step_down:
            only: primary
            inputs: {heir: "{{ params.heir }}"}
            run: echo "down $FORMUP_NODE" >> RECORD; echo "$heir" > RECORD.leader
          greet: {only: primary, run: 'echo "greet $FORMUP_NODE" >> RECORD'}
        outputs: {leader: "{{ service.primary.name }}"}
      restart:
        tasks:
          one:
            rollout: {window: quorum}
            run: echo "restart $FORMUP_NODE" >> RECORD; rm -f down
            check: {run: test ! -e down, stable: 0, timeout: 1, interval: 0.05}
"""


def test_a_services_switchover_follows_the_live_leader_and_never_runs_twice(project):
    leader = project.record_file.with_suffix(".leader")
    leader.write_text("db1")
    project.write(LEADER)
    project.write(SERVICE, "services/db.yaml")
    project.apply()
    leader.write_text("db2")
    assert "did you mean 'db.switchover'" in do(project, "switchover", status=2).stderr
    stopped = do(project, "db.switchover", status=1)
    assert "has run on db2, and db3 has become the primary" in stopped.stderr
    project.edit("step_down:\n", "step_down:\n        once: true\n", "services/db.yaml")
    assert "leader = db3" in do(project, "db.switchover", "--resume").stdout
    assert project.take_record() == ["down db2", "greet db3"]
    assert "leader = db1" in do(project, "db.switchover", "-P", "heir=db1").stdout
    assert project.take_record() == ["down db3", "greet db1"]
    assert project.plan() == {}

    # A member that cannot be asked is not healthy, so no other may be taken.
    do(project, "db.restart", "--without", "db1", status=1)
    assert project.take_record() == []


@pytest.mark.parametrize(
    ("procedure", "message"),
    [
        ("{tasks: {a: {run: x, teardown: y}}}", "'teardown' means nothing"),
        ("{tasks: {a: {tasks: {b: {run: x, protect: true}}}}}", "'protect' means nothing"),
        ("{params: {p: {generate: 8}}, tasks: {a: {run: x}}}", "'generate' means nothing"),
        ("{params: {version: 2}, tasks: {a: {run: x}}}", "defined twice"),
        ("{tasks: {a: {run: x}, b: {run: x, watch: a}}}", "whatever it watches"),
        ("{tasks: {a: {run: x, needs: setup}}}", "does not run the stack's task"),
        ('{tasks: {a: {systemd: {u: {unit: "[Unit]", state: any}}}}}', "nothing would ever"),
        ("{tasks: {a: {run: x, inputs: {i: '{{ params.nope }}'}}}}", "nope"),
        ("{tasks: {a: {files: {conf: {content: y}}}}}", "would drift"),
        ("{}", "is empty"),
    ],
)
def test_check_finds_the_mistakes_of_all_procedures(project, procedure, message):
    conf = "      conf: {files: {conf: {content: x}}}\n"
    other = "{tasks: {a: {role: nobody, run: x}}}"
    project.write(f"{STACK}{conf}    procedures: {{p: {procedure}, q: {other}}}\n")
    found = project.run("check", status=2).stderr
    assert message in found
    assert "no role 'nobody'" in found


def test_a_procedure_counts_on_no_pending_change(project):
    project.write(STACK + BACKUP)
    project.apply()
    project.edit("{local: 2}}", "{local: 3}}")
    project.follow(do(project, "backup", status=2), "to go on without it")
    project.edit("outputs: [id]", "outputs: [id, more]")
    project.edit("here.id", "here.more")
    assert "has not reported 'more'" in do(project, "backup", status=2).stderr
    project.edit("{local: 3}}", "{local: 2}, primary: app2}")
    assert "the primary of role app is app1" in do(project, "backup", status=2).stderr
    project.write(STACK.replace("setup:\n", "made:\n        was: setup\n") + BACKUP)
    project.edit("tasks.setup", "tasks.made")
    do(project, "backup")
    assert project.record()[-1] == "dump id1-app1 1 backups"
    assert set(project.plan().values()) == {"move"}


def test_a_program_builds_and_calls_a_procedure(tmp_path):
    cluster = formup.Cluster("test", folder=tmp_path)
    cluster.role("app", nodes={"local": 1})
    greet = cluster.procedure("greet", description="Says hello")
    greet.param("whom", type="list")
    greet.task(
        "say", for_each="{{ params.whom }}", run='echo hi > "$FORMUP_OUTPUTS/x"', outputs="x"
    )
    greet.output("count", "{{ params.whom | length }}")
    formup.Stack(cluster).check()
    stack = formup.Stack(cluster, params={"whom": ["a", "b"]})
    assert [each.name for each in stack.procedures()] == ["greet"]
    formup.Stack(cluster).apply()
    assert stack.do("greet", approve=lambda plan: False).status == "declined"
    result = stack.do("greet")
    assert (result.done, result.outputs) == (2, {"count": 2})
