"""The real os-collect-config with heat-agents, where there is no route out."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.heat import ALL, MARK, V, config, deployment
from tests.support.needs import need, need_programs
from tests.support.project import FORMUP, until
from tests.support.upstream import of_heat, release

# The server is in the namespace too, and a run reaches it through the state alone.
NODE = """
busybox ip link set lo up
mount -t tmpfs none /run
mount -t tmpfs none /var/lib
"$@" serve &
until "$@" enroll --collector far1 > collect.conf; do sleep 0.1; done
touch enrolled
exec os-collect-config --config-file collect.conf --polling-interval 1 request
"""


@pytest.fixture
def collector(project):
    need(os.geteuid() == 0, "root")
    need_programs("busybox", "unshare")
    agents, root = release("heat_agents", "13.0.0"), project.path.parent / "node"
    shutil.copytree(agents / "heat-config/os-refresh-config", root / "refresh")
    shutil.copytree(agents / "heat-config/os-apply-config/var", root / "templates/var")
    shutil.copytree(agents / "heat-config/bin", root / "bin")
    (root / "hooks").mkdir()
    for group in ("script", "json-file"):
        shutil.copy(
            agents / f"heat-config-{group}/install.d/hook-{group}.py", root / "hooks" / group
        )
    for path in (*root.glob("refresh/*/*"), *root.glob("bin/*"), *root.glob("hooks/*")):
        path.chmod(0o755)
    env = project.env | {
        "PATH": f"{of_heat('os-collect-config').parent}:{root}/bin:/usr/bin:/bin",
        "OS_REFRESH_CONFIG_BASE_DIR": str(root / "refresh"),
        "OS_CONFIG_APPLIER_TEMPLATES": str(root / "templates"),
        "HEAT_CONFIG_HOOKS": str(root / "hooks"),
    }
    command = ["unshare", "--net", "--mount", "sh", "-ec", NODE, "sh", *FORMUP]
    process = subprocess.Popen(command, cwd=project.path, env=env, start_new_session=True)
    until((project.path / "enrolled").exists)
    yield
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.usefixtures("collector")
def test_heats_own_agent_runs_deployments_beside_another_node(project):
    script = f'#!/bin/sh\n{MARK}\nprintf "$v" > $heat_outputs_path.x; echo why >&2\n'
    script += "test $deploy_action$v != UPDATEbad"
    written = project.path / "written.json"
    resources = (
        config("c", script, "outputs: [{name: x}]")
        + deployment("far", f"{V}, {ALL}", "far1", "c")
        + deployment("near", "input_values: {v: {get_attr: [far, x]}}", config="c")
        + "f: {type: OS::Heat::StructuredConfig,"
        f" properties: {{group: json-file, config: {{{written}: {{get_input: v}}}}}}}}\n"
        + deployment("file", V, "far1", "f", "depends_on: near,").replace("Software", "Structured")
    ).replace("\n", "\n  ")
    project.write(
        f"heat_template_version: wallaby\nparameters: {{v: {{type: string}}}}\n"
        f"resources:\n  {resources}"
    )
    project.write(
        "{roles: {app: {nodes: {local: 1}}}, nodes: {far1: {transport: pull}}}", "nodes.yaml"
    )
    stack = ("--nodes", "nodes.yaml", "-P")
    project.apply(*stack, "v=a")
    assert project.take_record() == ["CREATE far far1a", "CREATE near app1a"]
    assert json.loads(written.read_text()) == "a"
    assert "status 1\n    | why" in project.apply(*stack, "v=bad", status=1).stderr
    project.run("destroy", "--yes")
    assert project.record() == ["UPDATE far far1bad", "DELETE far far1bad"]
