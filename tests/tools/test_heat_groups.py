"""Heat's config groups, with the real tools."""

import json

import pytest

from tests.support.tools import IMAGE


def deploy(project, group, config, **more):
    is_text = isinstance(config, str)
    kind = "OS::Heat::Software" if is_text else "OS::Heat::Structured"
    declared = {"group": group, "config": config, "outputs": [{"name": "result"}], **more}
    given = {
        "config": {"get_resource": "c"},
        "server": "node1",
        "input_values": {"word": "{{ a }}"},
    }
    template = {
        "heat_template_version": "wallaby",
        "resources": {
            "c": {"type": f"{kind}Config", "properties": declared},
            "d": {"type": f"{kind}Deployment", "properties": given},
        },
        "outputs": {"result": {"value": {"get_attr": ["d", "result"]}}},
    }
    project.write(json.dumps(template))
    project.write("node1", "hosts")
    return ["--nodes", "hosts"]


PLAY = "- hosts: localhost\n  gather_facts: false\n  tasks:\n  - {name: the task, %s}\n"
GOOD = {
    "ansible": PLAY % "copy: {content: '{{ word }}', dest: '{{ heat_outputs_path }}.result'}",
    "puppet": 'file { "${heat_outputs_path}.result": content => $word }',
    "salt": "{{ pillar.heat_outputs_path }}.result:\n  file.managed:\n"
    "  - contents_pillar: word\n  - contents_newline: false\n",
}
BAD = {
    "ansible": PLAY % "fail: {}",
    "puppet": "exec { 'the task': command => '/bin/false' }",
    "salt": "the task: test.fail_without_changes",
}


@pytest.mark.parametrize("group", GOOD)
def test_a_tool_gets_inputs_as_values_gives_outputs_and_names_what_failed(project, equipped, group):
    equipped(1, group)
    failed = project.apply(*deploy(project, group, BAD[group]), status=1)
    assert "the task" in next(line for line in failed.stderr.splitlines() if "FAILED" in line)
    project.apply(*deploy(project, group, GOOD[group]))
    assert project.json("outputs") == {"result": "{{ a }}"}


def test_composed_containers_follow_their_config_and_go_with_it(project, equipped):
    fleet = equipped(1, "podman")
    service = {"image": IMAGE, "command": "sleep 1000", "network_mode": "none"}
    service["stop_grace_period"] = "0s"
    service["environment"] = {"WORD": {"get_input": "word"}}

    def running():
        return fleet.sh("node1", "podman ps --quiet").split()

    project.apply(*deploy(project, "docker-compose", {"a": service}))
    (first,) = running()
    assert fleet.sh("node1", f"podman exec {first} sh -c 'echo $WORD'") == "{{ a }}\n"
    project.apply(*deploy(project, "docker-compose", {"a": service, "b": service}))
    assert len(running()) == 2
    assert first in running()
    project.run("destroy", "--yes")
    assert running() == []
