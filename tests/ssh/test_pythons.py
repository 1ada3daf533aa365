"""A smoke test of the newest Python on a node. CI also runs formup itself on that Python."""

import os

from tests.support.needs import need

TEMPLATE = """
heat_template_version: 2016-10-14
outputs:
  sum: {value: {yaql: {expression: $.data.sum(), data: [1, 2]}}}
"""


def test_a_stack_lives_its_life_on_the_newest_python(project, hosts):
    python = os.environ.get("FORMUP_TEST_NEWEST_PYTHON")
    need(python, "a recent Python in FORMUP_TEST_NEWEST_PYTHON")
    hosts(1)
    project.tasks(
        """
        ship: {files: {note: {content: "{{ node.facts.num_cpus > 0 }}"}}}
        use:
          inputs: {word: "{{ params.word }}"}
          run: echo $word | cat > $FORMUP_OUTPUTS/word; echo made >> RECORD
          outputs: [word]
          check: test -s note
          teardown: echo gone >> RECORD
        other: {sudo: nobody, run: id -un >> RECORD}
        """,
        f"""
        name: test
        ssh: {{python: {python}}}
        params: {{word: {{secret: true, default: open-sesame}}}}
        roles: {{app: {{nodes: [node1]}}}}
        """,
    )
    project.apply()
    assert project.plan() == {}
    assert project.drift() == {}
    project.run("destroy", "--yes")
    assert project.record() == ["made", "nobody", "gone"]


def test_a_heat_template_is_evaluated(project):
    project.write(TEMPLATE, "stack.yaml")
    project.apply("-f", "stack.yaml", "--name", "heat")
    assert project.run("outputs", "-f", "stack.yaml", "--name", "heat", "sum").stdout == "3\n"


def test_an_agent_pulls_from_the_server(project, server):
    project.tasks("t: {run: echo ran >> RECORD}", "name: test\nnodes: {far1: {transport: pull}}")
    server.start().enroll("far1")
    project.apply()
    assert project.record() == ["ran"]
