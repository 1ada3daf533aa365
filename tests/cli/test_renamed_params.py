"""A parameter under a new name keeps its generated or kept value."""

import pytest

from tests.support.project import LOCAL

USE = "use: {once: true, inputs: {p: '{{ params.password }}'}, run: echo $p >> RECORD}"
HEAD = LOCAL + "params:\n  password: {generate: 20}\noutputs: {p: '{{ params.password }}'}\n"


def password(project, *args):
    project.apply(*args)
    return project.json("outputs", "--show-secrets")["p"]


@pytest.fixture
def first(project):
    project.tasks(USE, HEAD)
    return password(project)


def test_a_renamed_generated_parameter_is_refused_until_was_keeps_its_value(project, first):
    project.edit("password", "secret")
    assert "give it 'was: password'" in project.apply(status=2).stderr
    project.edit("20}", "20, was: password}")
    assert password(project) == first
    project.edit(", was: password}", "}\n  other: {generate: 8}")
    assert password(project) == first


def test_a_reset_lets_a_new_one_be_generated_and_a_rollback_has_the_old_one(project, first):
    project.edit("password", "secret")
    project.follow(project.apply(status=2), "if it is another")
    project.edit("20}", "20}\n  other: {generate: 8}")
    assert password(project) != first
    project.run("rollback", "--yes", "--to", "1")
    assert project.json("outputs", "--show-secrets")["p"] == first


def test_a_name_that_comes_back_by_was_has_the_value_that_is_in_use(project, first):
    project.edit("password", "secret")
    second = password(project, "--reset", "password")
    project.edit("secret", "password")
    project.edit("20}", "20, was: secret}")
    assert password(project) == second


def test_was_carries_a_kept_value_and_works_in_a_service(project):
    project.write(
        "params: {a: {generate: 9}, v: {default: '1'}}\ntasks: {t: {run: ':'}}", "services/s.yaml"
    )
    project.write(
        """
        name: test
        roles: {app: {nodes: {local: 1}, services: [s]}}
        outputs: {p: "{{ params['s.a'] }} {{ params['s.v'] }}"}
        """
    )
    before = password(project, "-P", "s.v=2")
    project.edit("a: {", "b: {was: a, ", "services/s.yaml")
    project.edit("v: {", "w: {was: v, ", "services/s.yaml")
    project.edit("s.a'] }} {{ params['s.v", "s.b'] }} {{ params['s.w")
    assert password(project) == before
    project.edit("was: v", "was: b", "services/s.yaml")
    assert "the parameter 's.b', which is still there" in project.apply(status=2).stderr
