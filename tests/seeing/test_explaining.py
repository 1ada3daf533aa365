"""`why`, `graph`, and the plan in Markdown."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support.heat import config
from tests.support.needs import need_programs
from tests.support.project import until

HEAD = """
name: test
params: {v: "1"}
roles: {db: {nodes: {local: 2}}, web: {nodes: {local: 3}}}
"""
TASKS = """
base: {run: "true"}
start: {role: db, inputs: {v: "{{ params.v }}"}, run: GATE}
schema: {role: db, only: primary, needs: start, run: "true"}
aside: {role: db, when: "node.name == 'db2'", run: "true"}
app: {role: web, needs: [start, schema], rollout: {window: 1}, run: "true"}
last: {role: web, step: 1, inputs: {v: "{{ params.v }}"}, run: "true"}
"""
ODD = """a"b\\ <i>&amp; `x` #1 {y}|中"""


@pytest.fixture
def stack(project):
    project.tasks(TASKS, HEAD)
    return project


def chain(project, *args):
    return {link["name"]: link for link in project.json("why", *args)["chain"]}


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (("schema", "db2"), "only for the primary, which is db1"),
        (("schema", "web1"), "it is for role db, which selects db1, db2"),
        (("aside", "db1"), "its 'when' is false, at formup.yaml:8"),
        (("app", "web2"), "+ app  web2  new"),
    ],
)
def test_why_gives_the_reason_for_and_against(stack, asked, words):
    assert words in stack.run("why", *asked).stdout


def test_why_follows_the_chain_through_a_run_and_leaves_out_what_is_done(stack):
    links = chain(stack, "app", "web2")
    assert {name: link["nodes"] for name, link in links.items()} == {
        "app": ["web2"],
        "schema": ["db1"],
        "start": ["db1", "db2"],
        "base": ["db1", "db2", "web2"],
    }
    assert (links["app"]["needs"], links["app"]["rollout"]) == (["schema"], "window 1")

    applying = stack.start()
    until(lambda: chain(stack, "app").get("start", {}).get("running") == ["db1", "db2"])
    until(lambda: list(chain(stack, "app")) == ["app", "schema", "start"])
    assert "it is running now" in stack.run("why", "start").stdout
    stack.open_gate()
    assert applying.wait() == 0
    assert "will not run: it is done since run 1" in stack.run("why", "app").stdout
    assert list(chain(stack, "last", "web1", "-P", "v=2")) == ["last", "the end of step 0", "start"]


def test_why_refuses_a_name_that_is_not_there(stack):
    assert "did you mean 'schema'" in stack.run("why", "shema", status=2).stderr
    assert "there is no node 'db7'" in stack.run("why", "schema", "db7", status=2).stderr


def test_why_plans_with_force_and_a_limit(stack):
    stack.open_gate()
    stack.apply()
    found = stack.json("why", "last", "--force", "last", "--limit", "web1")
    assert [unit["node"] for unit in found["planned"]] == ["web1"]
    assert {unit["reason"] for unit in found["unplanned"]} == {
        "it has work, which this partial run leaves out"
    }


def test_an_exact_name_is_not_a_glob(project):
    project.tasks("a1: {run: echo one}\n'a[1]': {run: echo two; GATE}")
    assert {unit["task"] for unit in project.json("why", "a[1]")["planned"]} == {"a[1]"}
    assert {unit["task"] for unit in project.json("why", "a[12]")["planned"]} == {"a1"}
    applying = project.start()
    until(lambda: project.json("status")["locked_by"])
    following = project.start("logs", "--follow", "a[1]", "app1")
    until(following.output)
    project.open_gate()
    assert (applying.wait(), following.wait()) == (0, 0)
    assert following.output() == "a[1] on app1 | two\n"
    assert {unit["task"] for unit in project.json("logs", "a[1]")} == {"a[1]"}


@pytest.mark.parametrize(
    "command",
    [
        *("schema", "plan", "graph --format=dot", "graph --format=mermaid", "graph --format=svg"),
        *("report --format=html", "report --format=junit", "report --format=markdown"),
    ],
)
def test_out_replaces_any_file_but_the_stacks_own(project, command):
    project.tasks("t: {run: 'true'}")
    project.apply()
    mine = (project.path / "formup.yaml").read_text()
    refused = project.run(*command.split(), "--out", "formup.yaml", status=2)
    assert "would replace formup.yaml" in refused.stderr
    assert (project.path / "formup.yaml").read_text() == mine
    project.write("notes", "made")
    project.run(*command.split(), "--out", "made")
    assert (project.path / "made").read_text() != "notes"


@pytest.mark.state_file
def test_out_spares_every_input_and_the_state_under_any_name(project):
    inputs = {
        "nodes.yaml": "roles: {app: {nodes: {local: 1}}}",
        "values.yaml": "size: 2",
        "token.txt": "made-up-token",
        "site/index.html": "hello",
    }
    for name, text in inputs.items():
        project.write(text, name)
    project.tasks(
        "t: {files: {www: {source: site}}}", "params: {size: 1, token: {file: token.txt}}"
    )
    project.apply("--nodes", "nodes.yaml")
    (project.path / "link").symlink_to("nodes.yaml")
    for name in (*inputs, "link", ".formup/state.db", ".formup/state.db-wal", ".formup/state.key"):
        for command in ("plan", "report --format=html", "plan --destroy"):
            refused = project.run(*command.split(), "-e", "values.yaml", "--out", name, status=2)
            assert f"would replace {name}" in refused.stderr
    assert {name: (project.path / name).read_text() for name in inputs} == inputs
    project.write("tasks: [")
    project.write("old", "run.html")
    project.run("report", "--out", "run.html")


def test_the_graph_has_each_task_once_and_no_wait_that_others_imply(stack):
    assert {t["name"]: (t["needs"], t["follows"]) for t in stack.json("graph")} == {
        "base": ([], []),
        "start": ([], ["base"]),
        "schema": (["start"], []),
        "aside": ([], ["start"]),
        "app": (["schema"], []),
        "the end of step 0": (["aside", "app"], []),
        "last": (["the end of step 0"], []),
    }


def test_a_name_is_text_in_every_picture(project):
    def texts(svg):
        return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]

    need_programs("dot")
    project.tasks(f"{json.dumps(ODD, ensure_ascii=False)}: {{run: 'true'}}\nb: {{run: 'true'}}")
    project.run("graph", "--out", "order.svg")
    assert ODD in texts((project.path / "order.svg").read_text())
    dot = project.run("graph").stdout
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True)
    assert ODD in texts(drawn.stdout)
    mermaid = project.run("graph", "--format", "mermaid").stdout.splitlines()
    label = re.fullmatch(r' +t0\("((?:[\w ,]|#\d+;)+)<br>app1, app2"\)', mermaid[1])[1]
    assert re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label) == ODD
    assert mermaid[-1] == "  t0 -.-> t1"
    assert "tells no format" in project.run("graph", "--out", "x.png", status=2).stderr


def test_the_members_of_a_heat_group_are_one_task(project):
    servers = json.dumps({f"key{n}": f"app{n}" for n in range(1, 21)})
    group = f"type: OS::Heat::SoftwareDeploymentGroup, properties: {{servers: {servers},"
    group += " config: {get_resource: c}}"
    resources = config("c", "true") + f"one: {{{group}}}\ntwo: {{{group}, depends_on: one}}"
    project.write(
        "heat_template_version: wallaby\nresources:\n  " + resources.replace("\n", "\n  ")
    )
    project.write("roles: {app: {nodes: {local: 20}}}", "nodes.yaml")
    tasks = project.json("graph", "--nodes", "nodes.yaml")
    assert [(t["name"], len(t["nodes"]), t["needs"]) for t in tasks] == [
        ("one/*", 20, []),
        ("two/*", 20, ["one/*"]),
    ]


def test_nothing_in_a_plan_can_leave_its_markdown_block(project):
    project.tasks('t: {files: {f: {content: "a\\nb\\n"}}}')
    project.apply()
    project.edit("b\\n", "```\\n# b\\n")
    text = project.run("plan", "--markdown").stdout
    assert "**Plan: 2 to update, 0 unchanged.**\n\n````diff\n! t  app1, app2" in text
    assert text.endswith("\n-      b\n+      ```\n+      # b\n````\n")
    project.run("report", "--out", "plan.md")
    assert (project.path / "plan.md").read_text() == text
    assert project.json("report", "--format", "markdown") == project.json("plan")
