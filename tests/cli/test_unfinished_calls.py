"""What a call leaves behind: its node, the leader that it has seen, and half-done nodes."""

LEADER = """
    name: test
    roles:
      db:
        nodes: {local: 3}
        primary: {probe: 'test "$(cat RECORD.leader)" = "$FORMUP_NODE"'}
      app: {nodes: {local: 1}}
    tasks:
      boot:
        role: db
        only: primary
        run: echo "boot $FORMUP_NODE" >> RECORD; echo "$FORMUP_NODE" > RECORD.leader
        teardown: {at: primary, run: 'echo "end $FORMUP_HOST" >> RECORD'}
      user:
        role: app
        at: {primary: db}
        run: "true"
        check: {run: 'test "$(cat RECORD.leader)" = "$FORMUP_HOST"', timeout: 1}
        teardown: echo "drop $FORMUP_HOST" >> RECORD
    procedures:
      switchover:
        params: {to: db2, stamp: {command: date +%s%N}}
        tasks:
          demote:
            role: db
            once: true
            run: echo "demote $FORMUP_NODE" >> RECORD; echo > RECORD.leader
            inputs: {stamp: "{{ params.stamp }}"}
            check: echo "$stamp" > RECORD.stamp
          promote:
            role: db
            needs: demote
            when: node.name == params.to
            inputs: {stamp: "{{ params.stamp }}"}
            run: test "$stamp" = "$(cat RECORD.stamp)"; echo "$FORMUP_NODE" > RECORD.leader
          rejoin:
            role: db
            needs: promote
            once: true
            run: echo "rejoin $FORMUP_NODE" >> RECORD
        outputs: {to: "{{ params.to }}"}
      service:
        tasks:
          stop: {role: db, once: true, run: echo > RECORD.leader}
          work: {role: db, once: true, run: test ! -e RECORD.broken}
          start: {role: db, once: true, run: 'echo "$FORMUP_NODE" > RECORD.leader'}
"""


def do(project, *args, **options):
    return project.run("do", "--yes", *args, **options)


def test_calls_stay_on_one_node_and_later_runs_know_where_the_leader_went(project):
    leader, broken = (project.record_file.with_suffix(end) for end in (".leader", ".broken"))
    leader.write_text("db1")
    project.write(LEADER)
    project.apply()
    assert "no procedure 'swichover'" in project.run("do", "swichover", status=2).stderr
    do(project, "switchover")
    assert project.take_record() == ["boot db1", "demote db1", "rejoin db1"]
    assert project.plan() == {}

    broken.touch()
    do(project, "service", "--limit", "N@db:primary", status=1)
    broken.unlink()
    do(project, "service", "--limit", "N@db:primary", "--resume")
    assert leader.read_text() == "db2\n"

    project.edit("        needs: promote\n", "")
    unfinished = do(project, "switchover", "-P", "to=db3", "--without", "db3")
    assert "Unfinished in" in unfinished.stderr
    assert "to = db3" not in unfinished.stdout
    anew = do(project, "switchover", "-P", "to=db1", status=1)
    assert "where db2 was one" in anew.stderr
    assert "to = db3" in project.follow(anew, "to finish the last call").stdout
    assert project.take_record() == ["demote db2", "rejoin db2"]

    cut_off = do(project, "switchover", "-P", "to=db1", "--limit", "N@db:primary")
    project.follow(project.follow(cut_off, "to finish it", status=1), "to bring it up")
    assert leader.read_text() == "db1\n"
    do(project, "switchover", "-P", "to=db3")
    project.take_record()

    leader.write_text("")
    project.apply("--repair")
    assert project.take_record() == ["boot db3"]

    leader.write_text("db2")
    project.run("drift")
    project.write("broken: [")
    project.run("destroy", "--yes", "--name", "test")
    assert sorted(project.take_record()) == ["drop db2", "end db2", "end db2"]


ROLLING = """
    name: test
    params: {release: 1, password: {generate: 8}}
    roles:
      web: {nodes: {local: 2}, services: [old]}
    tasks:
      deploy:
        rollout: {window: 1}
        inputs: {release: "{{ params.release }}"}
        run: echo "deploy $FORMUP_NODE" >> RECORD; test ! -e broken
"""
RESTART = """
    procedures:
      restart:
        params: {why: none}
        tasks:
          each:
            rollout: {window: 1}
            inputs: {why: "{{ params.why }}"}
            run: echo "restart $FORMUP_NODE $why" >> RECORD; test ! -e broken
"""


def test_a_half_done_node_stops_the_rollouts_of_the_other_kind_of_run(project):
    project.write(ROLLING)
    project.write(RESTART, "services/old.yaml")
    project.apply()
    broken = project.work("web2") / "broken"
    broken.touch()
    do(project, "old.restart", "-P", "why=x", status=1)
    project.edit("[old]", "[{use: old, as: new, was: old}]")
    project.apply()
    project.run("rotate", "password")
    status = project.run("status").stdout
    assert "call of new.restart is unfinished, and has left web2 half done" in status
    assert "rotation of password" in status
    project.take_record()
    refused = project.apply("-P", "release=2", "--limit", "web1", status=2)
    broken.unlink()
    project.follow(refused, "to finish that first")
    assert project.take_record() == ["restart web2 x"]

    broken.touch()
    project.apply("-P", "release=2", status=1)
    project.take_record()
    refused = do(project, "new.restart", "-P", "why=y", status=2)
    broken.unlink()
    project.follow(refused, "to work only on web2")
    project.follow(refused, "to finish that first")
    assert project.take_record() == ["restart web2 y", "deploy web2"]
