"""What a tool works from leaves a node when its task does."""

import pytest

from tests.support.project import LOCAL

ONE = LOCAL.replace("local: 2", "local: 1")
TOOLS = {
    "ansible": "ansible: site.yml",
    "puppet": "puppet: site.pp",
    "salt": "salt: {states: [web], drift: false}",
    "hiera": "hiera: {source: data}",
}


@pytest.fixture
def tools(project):
    """Give the tasks of all tools, whose programs fail, and whose files each have a mark."""
    for name in ("ansible-playbook", "salt-call", "puppet"):
        project.write("#!/bin/sh\nexit 1", f"bin/{name}")
        (project.path / "bin" / name).chmod(0o755)
    project.write("- {hosts: all, name: mark-ansible}", "site.yml")
    project.write("# mark-puppet", "site.pp")
    project.write("# mark-salt", "salt/web.sls")
    project.write("a: mark-hiera", "data/common.yaml")
    skipped = f"unless: 'true', env: {{PATH: '{project.path}/bin'}}"
    return {
        name: f"{name}: {{{action}{'' if name == 'hiera' else ', ' + skipped}}}"
        for name, action in TOOLS.items()
    }


def marks(project, node):
    texts = [p.read_bytes() for p in project.work(node).parent.rglob("*") if p.is_file()]
    return {name for name in TOOLS if any(f"mark-{name}".encode() in text for text in texts)}


def test_files_go_with_their_task_their_action_their_node_and_the_stack(project, tools):
    project.tasks("\n".join(tools.values()))
    project.apply()
    assert marks(project, "app1") == marks(project, "app2") == set(TOOLS)

    tools["salt"] = tools["salt"].replace("salt: {", "states: {was: salt, ", 1)
    tools["puppet"] = tools["puppet"].replace("{", "{target: app1, ", 1)
    tools["hiera"] = "hiera: {run: 'true'}"
    del tools["ansible"]
    project.tasks("\n".join(tools.values()))
    project.apply()
    assert marks(project, "app1") == {"puppet", "salt"}
    assert marks(project, "app2") == {"salt"}

    project.tasks("\n".join(tools.values()), ONE)
    project.apply()
    assert marks(project, "app2") == set()
    project.run("destroy", "--yes")
    assert marks(project, "app1") == set()


def test_files_of_a_failed_task_and_of_one_that_ran_once_go_too(project, tools):
    once = tools["salt"].replace("{", "{once: true, ", 1)
    project.tasks(f"{once}\n" + tools["puppet"].replace("'true'", "'false'"), ONE)
    project.apply(status=1)
    assert marks(project, "app1") == {"puppet", "salt"}
    project.tasks("other: {run: 'true'}", ONE)
    project.apply()
    assert marks(project, "app1") == set()
