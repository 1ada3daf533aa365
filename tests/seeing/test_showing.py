"""`show`, which prints what a unit is made of."""

HEAD = """
name: test
params: {v: "1", password: {generate: 20}}
roles: {db: {nodes: {local: 2}}, web: {nodes: {local: 1}}}
"""
TASKS = """
find: {role: db, run: echo 7 > $FORMUP_OUTPUTS/id, outputs: [id]}
app:
  role: db
  tasks:
    config: {files: {app.conf: {content: "{{ node }}\\n{{ params.password | b64encode }}\\n"}}}
    start:
      inputs: {v: "{{ params.v }}", id: "{{ tasks.find.here.id }}", word: "{{ params.password }}"}
      run: ": start"
      check: ": check"
      teardown: ": stop"
"""


def test_it_shows_what_is_known_and_masks_secrets(project):
    project.tasks(TASKS, HEAD)
    (before,) = project.json("show", "app.start", "db2", "-P", "v=2")
    assert before["parts"] == {"script": ": start", "input v": "2", "input word": "***"}
    assert before["unknown"] == {"input id": "the outputs of find"}
    assert (before["check"], before["teardown"]) == (": check", ": stop")

    project.apply()
    text = project.run("show", "app", "db2").stdout
    assert "app.config on db2\n" in text
    assert "    | db2\n" in text
    assert "  input id: 7\n" in text
    encoded = (project.work("db2") / "app.conf").read_text().split()[1]
    assert encoded not in text


def test_it_tells_why_there_is_no_such_unit(project):
    project.tasks(TASKS, HEAD)
    assert "find has no unit on web1" in project.run("show", "find", "web1", status=2).stderr
    assert "did you mean 'find'?" in project.run("show", "fnid", "db1", status=2).stderr
