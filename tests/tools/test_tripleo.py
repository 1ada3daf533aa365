"""TripleO's own templates, unchanged."""

import filecmp
import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.needs import need
from tests.support.project import ROOT
from tests.support.tools import IMAGE, TOOLS
from tests.support.upstream import release

THT = "tripleo-heat-templates"
# Two versions of docker/docker-steps.j2 that no release has: at ba44524d46, and at its parent.
STEPS = ROOT.parent / "shared/cases/upstream"
ROLES = ("Controller", "Compute", "BlockStorage", "ObjectStorage", "CephStorage")
HIERA = """
mkdir -p /etc/puppet/hieradata /etc/puppet/modules/package_manifest/manifests /srv/bin
echo 'define package_manifest($ensure) {}' > /etc/puppet/modules/package_manifest/manifests/init.pp
cat > /etc/puppet/hiera.yaml <<END
:backends: [json]
:json:
  :datadir: /etc/puppet/hieradata
:hierarchy: ["heat_config_%{::deploy_config_name}"]
END
"""


def beta(project, steps=None):
    """A copy of 7.0.0.0b1 in the project, and the options that name its post template."""
    if steps and not STEPS.exists():
        pytest.skip(f"needs {STEPS}")
    shutil.copytree(release(THT, "7.0.0.0b1"), project.path / "tht")
    if steps:
        shutil.copy(STEPS / f"docker-steps.{steps}.j2", project.path / "tht/docker/docker-steps.j2")
    registry = "tht/overcloud-resource-registry-puppet.j2.yaml"
    return ["-f", "tht/docker/post.j2.yaml", "-e", registry, "--state", "state.db"]


def role_data(record):
    def mark(step):
        command = ["sh", "-c", f"echo container {step} >> /shared/{record.name}"]
        volumes = [f"{record.parent}:/shared"]
        return {
            "image": IMAGE,
            "net": "none",
            "detach": False,
            "volumes": volumes,
            "command": command,
        }

    containers = {f"step_{step}": {f"mark{step}": mark(step)} for step in range(1, 6)}
    containers["step_3"]["api"] = {"image": IMAGE, "net": "none", "command": "sleep 1000"}
    empty = {key: [] for key in ("service_names", "step_config", "docker_config", "puppet_config")}
    empty |= {"docker_puppet_tasks": [], "kolla_config": {}, "host_prep_tasks": []}
    busy = empty | {
        "service_names": ["on_the_host", "in_containers"],
        "step_config": [f"exec {{ \"/bin/echo puppet ${{hiera('step')}} >> {record}\": }}", None],
        "docker_config": [None, containers],
        "kolla_config": {"/var/lib/kolla/config_files/api.json": {"command": "serve"}},
        "host_prep_tasks": [{"shell": f"echo ansible 0 >> {record}"}],
    }
    return {role: busy if role in ROLES[:2] else empty for role in ROLES}


def overcloud(project, record):
    servers = {role: {} for role in ROLES}
    servers |= {"Controller": {"0": "node1"}, "Compute": {"0": "node2", "1": "node3"}}
    values = {"servers": servers, "role_data": role_data(record)}
    project.write(json.dumps({"parameters": values}), "values.yaml")
    project.write('nodes: {"node[1:3]": {}}', "nodes.yaml")
    return ["-e", "values.yaml", "--nodes", "nodes.yaml"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("steps", [None, "fixed"])
def test_the_post_template_runs_its_61_deployments_in_steps(project, equipped, steps):
    stack = beta(project, steps)
    python = TOOLS / "python2.7/bin/python"
    need(python.exists(), f"{python}, which .ci/run installs")
    fleet = equipped(3, "ansible", "puppet", "podman")
    for node in fleet.hosts:
        fleet.configure_sshd(node, "PATH=", "PATH=/srv/bin:")
        fleet.sh(node, f"{HIERA}ln -s {python} /srv/bin/python")
    stack += overcloud(project, project.record_file)
    assert Counter(node for _, node in project.plan(*stack)) == {
        "node1": 27,
        "node2": 17,
        "node3": 17,
    }

    project.apply(*stack)
    done = [unit for unit in project.json("status", *stack)["units"] if unit["status"] == "done"]
    assert len(done) == 61
    record = project.take_record()
    order = [f"{tool} {step}" for step in range(1, 6) for tool in ("puppet", "container")]
    assert Counter(record) == dict.fromkeys(["ansible 0", *order], 3)
    # Only the fix makes the containers of step 1 wait for its Puppet run.
    loose = ["ansible 0"] + ([] if steps else order[:2])
    strict = [line for line in order if line not in loose for _ in range(3)]
    assert [line for line in record if line not in loose] == strict
    assert set(record[-24:]).isdisjoint(["ansible 0", *order[:2]])
    assert fleet.sh("node3", "podman ps --format '{{.Names}}'") == "api\n"
    kolla = fleet.file("node2", "var/lib/kolla/config_files/api.json")
    assert json.loads(kolla.read_text()) == {"command": "serve"}

    logins = fleet.logins("node1")
    assert project.changed(*stack) == {}
    assert fleet.logins("node1") == logins
    # In Heat, only the Puppet steps have the identifier among their inputs.
    stack += ["-P", "DeployIdentifier=2"]
    members = ("Controller", 0), ("Compute", 0), ("Compute", 1)
    again = {f"{role}Deployment_Step{step}/{n}" for role, n in members for step in range(1, 6)}
    assert {task for task, _ in project.plan(*stack)} == again
    if steps is None:
        assert project.changed(*stack).keys() == again
        assert project.record() == [f"puppet {step}" for step in range(1, 6) for _ in range(3)]


def test_the_loop_of_bug_1686098_is_named_with_its_cause(project):
    stack = beta(project, "cycle") + overcloud(project, project.record_file)
    found = project.json("check", *stack, status=2)["diagnostics"]
    (error,) = [each for each in found if each["severity"] == "error"]
    lines = (project.path / "tht/docker/docker-steps.j2").read_text().split("\n")

    def text(place):
        return lines[int(place.removeprefix("tht/docker/docker-steps.j2:")) - 1].strip()

    assert sorted(set(re.findall(r"Controller\w+", error["message"]))) == [
        "ControllerExtraConfigPost",
        "ControllerPostConfig",
    ]
    places = [re.findall(r"tht/docker/docker-steps.j2:\d+", note) for note in error["notes"]]
    assert sorted(text(each[0]) for each in places[:2]) == [
        "- ControllerExtraConfigPost",
        "- {{dep.name}}PostConfig",
    ]
    assert list(map(text, places[2])) == ["ControllerPostConfig:", "{{role.name}}PostConfig:"]


def test_the_first_post_template_runs_as_a_nested_stack(project, equipped):
    fleet = equipped(2, "puppet")
    (project.path / "puppet").mkdir()
    shutil.copy(release(THT, "0.8.4") / "puppet/compute-post-puppet.yaml", project.path / "puppet")
    project.write(
        """
        file { '/srv/nova.conf': content => "rabbit = ${hiera('nova::rabbit_host')}" }
        file { "${heat_outputs_path}.result": content => $facts['deploy_server_id'] }
        """,
        "puppet/manifests/overcloud_compute.pp",
    )
    project.write(
        """
        heat_template_version: 2014-10-16
        parameters: {servers: {type: json, default: {"0": node1, "1": node2}}}
        resources:
          Data:
            type: OS::Heat::StructuredConfig
            properties:
              group: hiera
              config:
                hierarchy: [compute]
                datafiles: {compute: {"nova::rabbit_host": {get_input: rabbit}}}
          DataDeployment:
            type: OS::Heat::StructuredDeployments
            properties:
              servers: {get_param: servers}
              config: {get_resource: Data}
              input_values: {rabbit: 192.0.2.9}
          Post:
            type: puppet/compute-post-puppet.yaml
            depends_on: DataDeployment
            properties: {servers: {get_param: servers}}
        outputs:
          results: {value: {get_attr: [Post, resource.ComputePuppetDeployment.result]}}
        """
    )
    project.write("node[1:2]", "hosts")
    assert "Post/ComputePuppetDeployment/1" in project.changed("--nodes", "hosts")
    for node in fleet.hosts:
        assert fleet.file(node, "srv/nova.conf").read_text() == "rabbit = 192.0.2.9"
    assert project.json("outputs") == {"results": {"0": "node1", "1": "node2"}}


def fill_in(project, stack, values):
    """Give every parameter that lacks a value a made-up one, as TripleO's client would."""
    project.write('roles: {Compute: {nodes: ["a[1:2]"]}, Controller: {nodes: [z]}}', "nodes.yaml")
    stack += ["-e", "values.yaml", "--nodes", "nodes.yaml", "--state", "state.db"]
    for _ in range(3):
        project.write(json.dumps(values), "values.yaml")
        found = json.loads(project.run("check", "--json", *stack, status=(0, 2)).stdout)
        messages = " ".join(each["message"] for each in found["diagnostics"])
        lacking = re.findall(r"'(\w+)' (?:has no value|is missing)", messages)
        values["parameter_defaults"] |= {name: f"made-up-{name}" for name in lacking}
        if not lacking:
            break
    assert [each for each in found["diagnostics"] if each["severity"] == "error"] == []


def port(address):
    return {"fixed_ips": [{"ip_address": address}], "subnets": [{"cidr": "192.0.2.0/24"}]}


def test_the_whole_overcloud_of_2017_plans(project):
    tht = release(THT, "7.0.0.0b1")
    stack = [
        "-f",
        tht / "overcloud.j2.yaml",
        "-e",
        tht / "overcloud-resource-registry-puppet.j2.yaml",
    ]
    stack += ["-e", tht / "environments/deployed-server-environment.yaml"]
    ports = {"control_virtual_ip": port("192.0.2.1"), "redis_virtual_ip": port("192.0.2.2")}
    defaults = {"ComputeCount": 2, "StackAction": "CREATE", "DeployedServerPortMap": ports}
    registry = {"OS::Neutron::Port": str(tht / "deployed-server/deployed-neutron-port.yaml")}
    fill_in(project, stack, {"parameter_defaults": defaults, "resource_registry": registry})
    plan = project.plan(*stack)
    assert len(plan) == 50
    assert set(plan.values()) == {"create"}
    assert plan.keys() >= {
        ("Controller/0/Controller/HostsEntryDeployment", "z"),
        ("AllNodesDeploySteps/ComputeDeployment_Step5/1", "a2"),
    }


def test_the_whole_overcloud_of_release_18_gives_its_outputs(project):
    tht = release(THT, "18.0.0")
    stack = [
        "-f",
        tht / "overcloud.j2.yaml",
        "-e",
        tht / "overcloud-resource-registry-puppet.j2.yaml",
    ]
    defaults = {"ComputeCount": 2, "KeystoneFernetKeys": {}, "CephClientKey": "A" * 38 + "=="}
    fill_in(project, stack, {"parameter_defaults": defaults})
    project.apply(*stack)
    outputs = project.json("outputs", "--show-secrets", *stack)
    assert outputs["ServerIdData"]["server_ids"]["Compute"] == ["a1", "a2"]
    assert "keystone" in outputs["RoleData"]["Controller"]["service_names"]
    assert "made-up-CinderPassword" in json.dumps(outputs["RoleData"])
    assert "made-up-CinderPassword" not in project.run("outputs", *stack).stdout


@pytest.mark.parametrize("version", ["7.0.0.0b1", "7.0.0.0b2", "8.4.1", "18.0.0"])
def test_a_tree_is_rendered_as_by_its_own_tool(project, version):
    source = release(THT, version)
    theirs = shutil.copytree(source, project.path / "theirs")
    subprocess.run(
        [sys.executable, "tools/process-templates.py"], cwd=theirs, capture_output=True, check=True
    )
    rendered = project.json("render", source, "--out", "ours")["files"]

    def names(root):
        paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
        return {str(p) for p in paths if not re.search(r"(^|/)\.|\.j2\.yaml$", str(p))}

    ours = project.path / "ours"
    assert len(rendered) > 20
    assert names(ours) == names(theirs)
    assert filecmp.cmpfiles(ours, theirs, names(ours), shallow=False)[1:] == ([], [])
