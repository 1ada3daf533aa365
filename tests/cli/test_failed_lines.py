"""What a failed script says about its line, where bash runs it."""

import json

ONE = "name: test\nroles: {app: {nodes: {local: 1}}}\n"
CASES = {
    "function": ("f() {\n  true\n  test a = b\n}\nf", "1 at line 3: test a = b"),
    "subshell": ("(\n  test a = b\n  true\n)", "1 at line 2: test a = b"),
    "continued": ("true\nfalse \\\n  x |\n  cat\ntrue", "1 at line 2: false x | cat"),
    "sourced": ("printf '\\n\\n\\nfalse' > lib\n. ./lib\ntrue\nfalse", "1 at line 2: . ./lib"),
    "echo": ("true\necho a >&-\ntrue", "1 at line 2: echo a >&-"),
    "own-trap": ("trap 'echo bye' EXIT\nsh -c 'exit 4'", "4 at line 2: sh -c 'exit 4'"),
    "alone": ("#!/bin/sh\n# Why.\nexit 3\n", "3 at line 3: exit 3"),
    "long": (f"true\nfalse {'x' * 500}", "1 at line 2"),
    # No line is better than a wrong one.
    "tolerated": ("set +e\nfalse\nset -e\nfalse || true\nexit 1", "1"),
    "substituted": ("echo $(false)\nexit 1", "1"),
    "last-list": ("false || true\nfalse && true", "1"),
}


def test_the_line_is_the_right_one_or_none(project):
    # A node takes no more work after a failure, so each case has its own.
    tasks = (
        f"{name}: {json.dumps({'needs': [], 'target': f'app{number}', 'run': script})}"
        for number, (name, (script, _)) in enumerate(CASES.items(), 1)
    )
    project.tasks("\n".join(tasks), ONE.replace("1", str(len(CASES))))
    project.apply("--keep-going", status=1)
    found = {task: unit["message"] for (task, _), unit in project.status().items()}
    assert found == {name: f"exit code {said}" for name, (_, said) in CASES.items()}


def test_finding_the_line_shows_nowhere_in_the_script(project):
    project.tasks("t: {run: 'true'}", ONE)

    def output(script):
        return project.json("run", "app1", "--", script, status=1)[0]["output"]

    assert output("echo $#; env | grep -c -e FORMUP_SCRIPT -e FORMUP_SETUP") == "0\n0\n"
    assert output("set -x\necho -n a\nfalse").replace("++", "+") == "+ echo -n a\na+ false\n"
    assert output("set -v\nfalse") == "false\n"


def test_a_secret_in_the_line_is_masked(project):
    head = f"{ONE}params: {{word: {{secret: true}}}}\n"
    project.tasks("t: {inputs: {w: '{{ params.word }}'}, run: 'test $w != open-sesame'}", head)
    errors = project.apply("-P", "word=open-sesame", status=1).stderr
    assert "exit code 1 at line 1: test $w != ***" in errors


def test_a_reboot_that_ends_in_a_broken_pipe_says_so(project):
    project.tasks("t: {reboot: yes | head -1, timeout: 0.5}", ONE)
    assert "its boot id is the same, after exit code 141" in project.apply(status=1).stderr
