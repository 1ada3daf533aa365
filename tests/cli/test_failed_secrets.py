"""An expression that fails on a secret does not quote it, in any disguise."""

import pytest

FILE = """
params: {password: {default: hunter-two, secret: true}}
roles: {app: {nodes: {local: 1}}}
tasks: {a: {run: 'true', inputs: {x: "{{ CODE }}"}}}
"""


@pytest.mark.parametrize(
    "code",
    [
        "{'a': 1}[params.password | upper]",
        "[1][params.password | upper]",
        "params[params.password | upper]",
        "roles[params.password | upper].nodes",
        "nodes('N@' ~ params.password | upper)",
        "'x'.encode(params.password | upper)",
    ],
)
def test_the_error_is_told_without_its_values(project, code):
    project.write(FILE.replace("CODE", code))
    told = project.run("check", status=2).stderr
    assert "the expression failed on a secret value" in told
    assert "HUNTER" not in told


def test_an_error_that_is_the_same_without_the_secret_is_told_in_full(project):
    project.write(FILE.replace("CODE", "params.password ~ {'a': 1}.b"))
    assert "there is no key 'b' here" in project.run("check", status=2).stderr
