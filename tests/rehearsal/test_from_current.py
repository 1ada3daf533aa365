"""Rehearsals of a change, which start from what the real stack has."""

import json

from tests.support.rehearsal import printed, rehearse, shell

HEAD = """
name: test
params: {version: 1, size: small, made: {generate: 20}, password: {secret: true}}
roles:
  app: {nodes: {local: 1}}
"""
TASKS = """
secrets:
  files: {secrets: {content: "{{ params.made }} {{ params.password }} {{ params.size }}"}}
app: {run: echo $v >> versions; cat versions, inputs: {v: "{{ params.version }}"}}
"""


def test_only_the_change_is_rehearsed_and_no_real_secret_is_used(project):
    project.tasks(TASKS + "old: {run: touch old, teardown: rm old}", HEAD)
    options = ("--from-current", "-P", "password=for-rehearsals")
    assert "has no good definition" in project.run("apply", "--rehearse", *options, status=2).stderr
    project.apply("-P", "password=the-real-one", "-P", "size=large")
    [real] = project.path.rglob("secrets")
    history = project.json("history")
    project.tasks(TASKS, HEAD.replace("app: {", "web: {was: app, "))
    options += ("-P", "version=2", "--keep")
    refused = project.run("apply", "--rehearse", *options, status=2).stderr
    assert "--remove old" in refused
    lines = project.run("apply", "--rehearse", "--json", *options, "--remove=old").stdout
    events = [json.loads(line) for line in lines.splitlines()]
    assert [e["event"] for e in events].count("run_finished") == 1
    [plan] = (event for event in events if event["event"] == "plan")
    changes = {unit["task"]: unit["action"] for unit in plan["units"] if unit["action"] != "move"}
    assert changes == {"app": "update", "old": "delete"}
    assert printed(project, "app") == {"web1": ["1", "2"]}
    [files] = (event for event in events if event["event"] == "files_changed")
    assert (files["added"], files["changed"], files["removed"]) == ([], ["versions"], ["old"])
    made, password, size = shell(project, "web1", "cat secrets").split()
    assert (password, size) == ("for-rehearsals", "large")
    assert made != real.read_text().split()[0]
    assert project.json("history") == history


def test_a_failure_on_the_way_is_not_taken_for_the_changes(project):
    project.tasks('t: {run: test -z "$FORMUP_REHEARSAL"}')
    project.apply()
    project.tasks("t: {run: 'true'}")
    said = project.run("apply", "--rehearse", "--from-current", status=1).stderr
    assert "that was the real stack's definition, of run 1, and not yet the change" in said
    assert rehearse(project) == {"app1": {}, "app2": {}}
