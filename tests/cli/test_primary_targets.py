"""`N@ROLE:primary`, by which a command reaches the live leader."""

HEAD = """
name: test
roles:
  db: {nodes: {local: 3}, primary: {probe: test -e leads}}
  web: {nodes: {local: 2}}
"""


def reached(project, target):
    return [result["node"] for result in project.json("run", target, "--", "true")]


def test_a_command_finds_the_leader_of_the_moment(project):
    project.tasks("elect: {role: db, once: true, run: touch leads}\nall: {run: 'true'}", HEAD)
    project.apply()
    assert reached(project, "N@db:primary or N@web:primary") == ["db1", "web1"]

    (project.work("db1") / "leads").rename(project.work("db3") / "leads")
    assert reached(project, "N@db:primary") == ["db3"]
    project.edit("all: {run: 'true'}", "all: {run: echo $FORMUP_NODE >> RECORD}")
    project.apply("--limit", "N@db and not N@db:primary")
    assert sorted(project.record()) == ["db1", "db2"]

    (project.work("db2") / "leads").touch()
    assert "finds 2 leaders" in project.run("run", "N@db:primary", "--", "true", status=1).stderr
    for node in ("db2", "db3"):
        (project.work(node) / "leads").unlink()
    assert "finds no leader" in project.run("run", "N@db:primary", "--", "true", status=1).stderr


def test_a_task_may_not_follow_the_leader_by_its_target(project):
    project.tasks("a: {target: 'N@db:primary', run: 'true'}", HEAD)
    assert "write 'only: primary'" in project.run("check", status=2).stderr
    assert "did you mean 'db'?" in project.run("nodes", "N@bd:primary", status=2).stderr
