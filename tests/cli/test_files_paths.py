"""A path that would lead elsewhere than its author has in mind is refused."""

import json

import pytest

from tests.cli.test_stored_definitions import store

HEAD = """
name: test
params: {none: "", up: "..", dot: ".", dir: /srv/app, sub: a/b, slash: /srv/, star: "*"}
roles: {a: {nodes: {local: 1}}}
"""
REFUSED = {
    "store/{{ params.none }}/data": "an empty segment",
    "{{ params.none }}/data": "an empty segment",
    "{{ params.none }}{{ params.dir }}": "an empty segment",
    "{% if params.none %}x{% endif %}/data": "an empty segment",
    "{{ params.slash }}/data": "an empty segment",
    "store/{{ '/' }}/data": "an empty segment",
    "~{{ params.none }}/data": "an empty segment",
    "store/{{ params.up }}/data": "the segment '..'",
    "{{ params.up }}/data": "the segment '..'",
    "{{ 'a/../b' }}": "the segment '..'",
    "store/{{ params.dot }}/data": "the segment '.'",
    "conf.d/*.conf": "is a pattern",
    "conf.d/{{ params.star }}": "is a pattern",
    "log.[0-9]": "is a pattern",
    "$HOME/x": "$HOME in",
    "${HOME}/x": "$HOME in",
    "/home/$USER/x": "the variable in",
    "/srv/~/x": "only at the start",
}
ACCEPTED = [
    "{{ params.dir }}/data",
    "{{ params.dot }}/data",
    "../{{ params.sub }}//data",
    "app{{ params.none }}/data",
    "{% if params.none %}/opt{% else %}/srv{% endif %}/data",
    "a/{% if params.none %}b/{% endif %}c",
    "{{ {'a': {'b': 'c'}}.a.b }}/x",
    "~/Outer$Inner.class",
    "backup~",
]


def test_every_slip_in_a_path_is_refused_at_its_line(project):
    lines = [f"    {json.dumps(path)}: {{absent: true}}" for path in [*REFUSED, *ACCEPTED]]
    lines.append("    'pages/[id].js': {absent: true, literal: true}")
    lines.append("    '{{ params.slash }}/file': {content: x}")
    project.tasks("\n".join(["a:", "  files:", *lines]), HEAD)
    errors = [e for e in project.run("check", status=2).stderr.splitlines() if ": error: " in e]
    assert len(errors) == len(REFUSED), errors
    for line, (error, words) in enumerate(zip(errors, REFUSED.values(), strict=True), 7):
        assert error.startswith(f"formup.yaml:{line}:")
        assert words in error


def test_the_home_of_an_unknown_user_is_not_made_a_directory(project):
    project.tasks("a: {files: {~no-such-user/x: {content: x}}}", HEAD)
    assert "no home directory for ~no-such-user" in project.apply(status=1).stderr


@pytest.mark.state_file
def test_a_rollback_keeps_a_stored_slip_but_does_not_remove_the_wrong_tree(project):
    files = '{"store/{{ params.none }}/data": {absent: true}, $HOME/x: {content: x}}'
    store(project, f"{HEAD}tasks: {{b: {{files: {files}}}}}")
    (project.work("a1") / "store/data").mkdir(parents=True)
    assert "so nothing is removed there" in project.run("rollback", "--yes").stderr
    assert (project.work("a1") / "store/data").exists()
    assert (project.work("a1") / "$HOME/x").exists()
