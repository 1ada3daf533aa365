"""`at`: a node's work on other hosts, and on the machine where formup runs."""

import shutil

import pytest

from tests.support.project import until

HEAD = """
name: test
params: {v: 1}
roles:
  web: {nodes: {local: 2}}
  lb: {nodes: {local: 2}}
"""
NOTE = 'echo "%s $FORMUP_NODE $FORMUP_HOST" >> RECORD'
V = 'inputs: {v: "{{ params.v }}"}'


def test_each_node_is_drained_at_every_balancer_around_its_change(project):
    project.tasks(
        f"""
        up:
          role: web
          rollout: {{window: 1}}
          at: N@lb
          tasks:
            drain: {{around: true, run: '{NOTE % "drain"}'}}
            deploy: {{at: node, {V}, run: '{NOTE % "deploy"}'}}
            enable: {{around: true, run: '{NOTE % "enable"}', teardown: '{NOTE % "remove"}'}}
        """,
        HEAD,
    )
    assert "new; at lb1, lb2" in project.run("plan").stdout
    assert "up.drain on web1 at lb1, lb2" in project.run("show", "up.drain", "web1").stdout
    assert "6 done" in project.apply().stderr
    steps = ["drain X lb1", "drain X lb2", "deploy X X", "enable X lb1", "enable X lb2"]
    assert project.take_record() == [s.replace("X", n) for n in ("web1", "web2") for s in steps]
    assert [log["at"] for log in project.json("logs", "up.drain", "web1")] == ["lb1", "lb2"]

    # A limit chooses nodes, and not their hosts.
    project.apply("--limit", "web2", "-P", "v=2")
    assert project.take_record() == [step.replace("X", "web2") for step in steps]
    project.apply()
    project.take_record()

    # Another balancer is no reason to run, and takes part in teardowns once it is set up.
    project.edit("lb: {nodes: {local: 2}}", "lb: {nodes: {local: 3}}")
    assert project.plan() == {}
    project.edit("web: {nodes: {local: 2}}", "web: {nodes: {local: 1}}")
    project.apply()
    assert project.take_record() == ["remove web2 lb1", "remove web2 lb2"]

    # A dead one holds a destroy up only until it is forgotten.
    project.run("destroy", "--yes", "--without", "lb2")
    assert project.status()["up.enable", "web1"]["status"] == "partial"
    project.run("forget", "lb2")
    project.run("destroy", "--yes")
    assert project.record() == ["remove web1 lb1", "remove web1 lb3"]
    assert project.status() == {}


def test_a_host_that_has_done_the_work_does_not_repeat_it_for_another_that_failed(project):
    script = f"{NOTE % 'add'}; test ! -e broken"
    project.tasks(f"add: {{target: web1, at: N@lb, {V}, run: '{script}'}}", HEAD)
    project.work("lb2").mkdir(parents=True)
    (broken := project.work("lb2") / "broken").touch()
    assert "add on web1 at lb2: FAILED" in project.apply(status=1).stderr
    assert project.take_record() == ["add web1 lb1", "add web1 lb2"]
    project.apply(status=1)
    assert project.take_record() == ["add web1 lb2"]
    project.apply("-P", "v=2", status=1)  # This is other work, which no host has done.
    assert project.take_record() == ["add web1 lb1", "add web1 lb2"]

    # What a run goes without stays owed, on that host alone.
    assert "still owed on lb2" in project.apply("--without", "lb2").stderr
    assert project.drift() == {"add": "it is still owed on lb2"}
    project.apply("--without", "lb2")
    assert project.record() == []
    broken.unlink()
    project.apply()
    assert project.record() == ["add web1 lb2"]
    assert project.plan() == {}


def test_a_killed_run_is_collected_and_goes_on_with_the_next_host(project):
    project.tasks(
        f"""
        add: {{target: web1, at: N@lb, run: '{NOTE % "add"}; GATE'}}
        tell: {{target: web2, at: localhost, run: '{NOTE % "tell"}; GATE'}}
        """,
        HEAD,
    )
    run = project.start()
    until(lambda: len(project.record()) == 2)
    run.kill()
    run.wait()
    refused = project.apply("--without", "lb1", status=2)
    assert "add on web1 may still be running at lb1" in refused.stderr
    project.open_gate()
    project.apply()
    assert sorted(project.record()) == ["add web1 lb1", "add web1 lb2", "tell web2 localhost"]


def test_an_unknown_result_is_vouched_for_on_its_own_host_only(project):
    script = f"{NOTE % 'add'}; test $FORMUP_HOST != lb1 || {{ GATE; }}"
    project.tasks(f"add: {{target: web1, at: N@lb, run: '{script}'}}", HEAD)
    run = project.start()
    until(project.record)
    run.kill()
    run.wait()
    project.run("forget", "lb1")
    project.open_gate()
    project.apply(status=1)
    project.run("adopt", "--yes", "--assume", "add", "--limit", "web1")
    assert project.status()["add", "web1"]["status"] == "partial"
    assert "at lb1" not in project.run("plan").stdout
    project.apply()
    assert project.record() == ["add web1 lb1", "add web1 lb2"]


def test_work_at_a_primary_follows_the_live_leader_and_outlives_its_node(project):
    head = HEAD.replace("lb: {", "lb: {primary: {probe: test -e leads}, ")
    project.tasks(
        f"""
        base: {{role: lb, run: 'test $FORMUP_NODE = lb1 || touch leads'}}
        join:
          target: web2
          on_empty: skip
          needs: base
          at: {{primary: lb}}
          run: '{NOTE % "join"}'
          teardown: '{NOTE % "leave"}'
        """,
        head,
    )
    project.apply()
    (project.work("lb2") / "leads").rename(project.work("lb1") / "leads")
    project.run("forget", "web2")
    project.apply()
    assert project.record() == ["join web2 lb2", "leave web2 lb1", "join web2 lb1"]
    refused = project.apply("--force", "join", "--without", "lb1", status=(1, 2))
    assert "join runs at lb1, and no other host does that" in refused.stderr


def test_localhost_is_the_projects_folder_on_whichever_machine_has_it(project):
    project.env["OPERATOR"] = "kim"
    project.tasks(
        f"""
        sign:
          role: web
          at: localhost
          {V}
          outputs: cert
          run: |
            echo "$OPERATOR $v" > "$FORMUP_NODE.crt"
            echo "for $FORMUP_NODE" > "$FORMUP_OUTPUTS/cert"
            if test "$v" = 3; then echo waiting >> RECORD; GATE; fi
        put: {{role: web, files: {{cert: {{content: "{{{{ tasks.sign.here.cert }}}}"}}}}}}
        """,
        HEAD + "nodes: {localhost: {transport: local}}",
    )
    project.apply()
    assert (project.work("web2") / "cert").read_text() == "for web2"
    project.apply("-P", "v=2")
    project.run("rollback", "--yes", "--to", "1")
    assert (project.path / "web1.crt").read_text() == "kim 1\n"

    # A fresh checkout has no journal. That loses nothing but the result of an open attempt.
    def check_out_anew():
        (own,) = project.path.glob(".formup/local/stacks/test/(localhost)*")
        shutil.move(own, project.path / f"old{len(project.record())}")

    check_out_anew()
    assert project.plan() == {}
    run = project.start("apply", "--yes", "-P", "v=3", "--limit", "web1")
    until(project.record)
    run.kill()
    run.wait()
    check_out_anew()
    assert "started from another machine" in project.apply(status=1).stderr
    assert project.record() == ["waiting"]


def test_each_node_has_its_own_block_on_a_host_and_drift_looks_there(project):
    block = '{pool: {block: "server {{ node.name }}"}}'
    project.tasks(f"list: {{role: web, at: {{primary: lb}}, files: {block}}}", HEAD)
    project.apply()
    pool = project.work("lb1") / "pool"
    assert {"server web1", "server web2"} <= set(pool.read_text().splitlines())
    assert project.drift() == {}
    project.lose_state()
    assert "2 units found done" in project.run("adopt", "--yes").stdout
    pool.write_text(pool.read_text().replace("server web2", "server other"))
    assert project.drift()["list"].startswith("at lb1: ")
    project.apply("--repair")
    assert "server web2" in pool.read_text()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("at: lb, run: x", "write 'N@lb'"),
        ("at: localhots, run: x", "localhost"),
        ("at: {primary: lbs}, run: x", "there is no role or service 'lbs'"),
        ("at: N@lb, run: x, outputs: y", "has outputs, and 'at' selects lb1, lb2"),
        ("at: N@lb, reboot: true", "works only on its own node"),
        ("run: x, teardown: {run: y, at: nobody}", "'at' selects no host"),
    ],
)
def test_check_finds_work_that_has_nowhere_to_run(project, keys, words):
    project.tasks(f"a: {{role: web, {keys}}}", HEAD)
    assert words in project.run("check", status=2).stderr


def test_nodes_may_not_write_their_own_contents_to_one_path_of_a_host(project):
    project.tasks("a: {role: web, at: N@lb, files: {pool: {content: '{{ node.name }}'}}}", HEAD)
    assert "would write its own content" in project.run("check", status=2).stderr
    project.edit("pool:", "'pool-{{ node.name }}':")
    project.run("check")
