"""What would act otherwise than it reads is refused, and each remedy works."""

import json

import pytest

import formup
from formup._model.values import MAX_ENVIRONMENT_BYTES

HEAD = {
    "name": "test",
    "params": {"env": "staging"},
    "roles": {"app": {"nodes": {"local": 2}}, "db": {"nodes": {"local": 1}}},
}
ENV = "{{ params.env }}"


@pytest.fixture
def stack(project):
    """Call it with tasks, and with what goes over the head of the file."""

    def make(tasks=None, nodes=None, **top):
        document = HEAD | {key: HEAD.get(key, {}) | value for key, value in top.items()}
        project.write(json.dumps(document | {"tasks": tasks or {}}, indent=1))
        return formup.Stack(project.path / "formup.yaml", nodes=nodes)

    return make


def mistake(action):
    with pytest.raises(formup.InputError) as error:
        action()
    (found,) = error.value.diagnostics
    return found


def quoted(found):
    return found.place.source.line(found.line)


def role(**keys):
    return {"roles": {"web": {"nodes": ["web1", "web2"], **keys}}}


def task(**keys):
    return {"tasks": {"a": keys}}


def test_a_secret_that_spells_false_is_not_shown(stack, monkeypatch):
    monkeypatch.setenv("PW", "oFf")
    for test in ("not params.pw", "params.pw == false", "(params.pw ~ 'x') | bool"):
        secret = {"pw": {"secret": True, "env": "PW"}}
        found = mistake(stack({"a": {"run": "x", "when": test}}, params=secret).check)
        assert (test in quoted(found), "off" in found.message.lower()) == (True, False)
        assert "oFf" not in str(found)


def test_bool_waits_for_an_output(stack, project):
    tasks = {
        "a": {"role": "db", "outputs": ["x"], "run": "echo no > $FORMUP_OUTPUTS/x"},
        "b": {"role": "db", "when": "not tasks.a.here.x | bool", "run": "echo b >> RECORD"},
    }
    stack(tasks).apply()
    assert project.record() == ["b"]


@pytest.mark.parametrize(
    "file",
    [
        lambda target: task(run="x", target=target),
        lambda target: task(run="x", inputs={"n": f"{{{{ nodes('{target}') | length }}}}"}),
        lambda target: {"groups": {"g": target}},
        lambda target: role(primary=f"web1 and {target}"),
    ],
)
def test_a_name_under_not_must_match_wherever_a_target_is_taken(stack, file):
    found = mistake(stack(**file("not ap1")).check)
    assert "'ap1' matches no node" in found.message
    assert found.remedy == "did you mean 'app1'? If it may be absent, write the regex 'E@ap1$'"
    assert stack(**file("not E@ap1$")).check().warnings == []


def test_a_name_under_not_must_match_in_a_command(stack, project):
    made = stack({"a": {"run": "echo a >> RECORD"}})
    for action in (lambda: made.apply(limit="not ap1"), lambda: made.run("not ap1", "true")):
        assert "'ap1' matches no node" in mistake(action).message
    assert project.record() == []


def test_a_node_that_a_mistake_has_cost_is_not_missed_again(stack):
    made = stack({"a": {"run": "x", "target": "not web1"}}, roles={"web": {"node": ["web1"]}})
    assert "unknown key" in mistake(made.check).message


@pytest.mark.parametrize(
    "file",
    [
        task(run=f"echo {ENV}"),
        task(run="x", check=f"echo {ENV}"),
        task(run="x", teardown={"run": f"echo {ENV}"}),
        task(tasks={"b": {"run": "x"}}, check={"run": f"echo {ENV}"}),
        task(reboot=f"echo {ENV}"),
        task(puppet={"code": f"notice('{ENV}')"}),
        task(run="x", primary={"probe": f"echo {ENV}"}),
        role(primary={"probe": f"echo {ENV}"}),
        role(bootstrap=f"echo {ENV}"),
        role(data={"a": [{"b": ENV}]}),
        role(ssh={"key": ENV}),
        {"params": {"home": f"/srv/{ENV}"}},
        {"params": {"home": {"default": {"a": ENV}}}},
        task(run="echo {{ 'a' ~ params['env'] | upper }}"),
        task(run="{% if params.env %}a{% endif %}"),
        task(run="echo {{inputs.x}}", inputs={"x": 1}),
        task(run="echo {{ x }}", inputs={"x": 1}),
        task(run=f"cat <<'END'\n# {ENV}\nEND"),
        task(run="echo {{ node.name }}"),
        task(run="echo {{- roles.db.primary.address }}"),
        task(run="echo {{ nodes('db1') }}"),
        task(run="echo {{ tasks.a.primary.x }}"),
    ],
)
def test_an_expression_that_would_not_be_evaluated_is_refused(stack, file):
    found = mistake(stack(**file).check)
    assert "is not templated" in found.message
    assert "{{" in quoted(found) or "{%" in quoted(found)


def test_that_holds_in_a_script_s_file_a_service_and_a_nodes_file(stack, project):
    project.write(f"true\necho {ENV}", "a.sh")
    assert str(mistake(stack(**task(script="a.sh")).check).place).endswith("a.sh:2")
    project.write("params: {port: 1, url: 'x:{{ params.port }}'}", "services/s.yaml")
    assert mistake(stack(**role(services=["s"])).check).file.endswith("s.yaml")
    project.write(f"nodes: {{db1: {{data: {{a: '{ENV}'}}}}}}", "nodes.yaml")
    assert mistake(stack(nodes=project.path / "nodes.yaml").check).file.endswith("nodes.yaml")


@pytest.mark.parametrize(
    "file",
    [
        task(run="docker inspect -f '{{ .Id }} {{ .node.name }} {{ $node.name }}'"),
        task(run="docker inspect -f '{{ index .Labels \"node.name\" }}'"),
        task(run=f"cat <<END\nEND\n# was {ENV}\ntrue"),
        task(run='sed "s/{{ version }}/$version/"', inputs={"version": 1}),
        task(run="echo {{ inputs.parameters.x }}"),
        role(data={"node": {"name": "a"}, "for_ansible": "{{ node.name }} {{ ansible_host }}"}),
    ],
)
def test_braces_that_may_be_another_tool_s_pass(stack, file):
    assert stack(**file).check().nodes


def test_an_ansible_inventory_keeps_its_own_templates(stack, project):
    project.write(f"[web]\nweb1 home='{ENV}'", "hosts")
    assert stack(nodes=project.path / "hosts").check().warnings == []


def test_the_remedies_for_braces_and_for_path_work(stack, project):
    inputs = {"x": f"/srv/{ENV}", "braces": f"{{% raw %}}{ENV}{{% endraw %}}"}
    script = 'export PATH="/opt/bin:$PATH"; echo "$x $braces $PATH" >> RECORD'
    stack(**task(role="db", inputs=inputs, env={"PATH": "/usr/bin:/bin"}, run=script)).apply()
    assert project.record() == [f"/srv/staging {ENV} /opt/bin:/usr/bin:/bin"]


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"PATH": "/opt/bin:$PATH"}},
        {"env": {"PATH": "${PATH}:/opt/bin"}},
        {"env": {"PATH": "$HOME/bin:/bin"}},
        {"env": {"PATH": "{{ node.facts.host }}:$PATH"}},
        {"env": {"PATH": "/opt/bin:{{ '$' }}PATH"}},
        {"env": {"PYTHONPATH": "lib:$PYTHONPATH"}},
        {"inputs": {"PATH": "/opt/bin:$PATH"}},
    ],
)
def test_a_search_path_that_counts_on_a_shell_is_refused(stack, keys):
    found = mistake(stack(**task(run="x", **keys)).check)
    assert ("no shell reads" in found.message, "PATH" in quoted(found)) == (True, True)


def test_a_dollar_in_another_variable_passes(stack):
    env = {"PROMPT": "$PATH", "LD_LIBRARY_PATH": "$ORIGIN/lib"}
    assert stack(**task(run="x", env=env)).check().warnings == []


def test_inputs_that_no_process_could_be_given_are_refused(stack, project):
    each = MAX_ENVIRONMENT_BYTES // 16 - 20
    inputs = {f"v{n}": f"{{{{ 'é' * {each // 2} }}}}" for n in range(16)}
    script = "/bin/echo ran >> RECORD #" + "x" * 99_000
    keys = {"role": "db", "inputs": inputs, "run": script}
    found = mistake(stack(**task(**keys, env={"more": "{{ 'a' * 70000 }}"})).check)
    assert "all that a process can be given" in found.message
    assert "'more': write it to the node with 'files'" in found.remedy
    file = {"role": "db", "files": {"more": {"content": "{{ 'a' * 70000 }}"}}}
    stack({"file": file, "a": keys}).apply()
    assert project.record() == ["ran"]


def test_so_are_those_of_a_heat_script(project):
    values = {f"v{n}": {"get_param": "v"} for n in range(20)}
    deployment = {"config": {"get_resource": "c"}, "server": "n1", "input_values": values}
    template = {
        "heat_template_version": "wallaby",
        "parameters": {"v": {"type": "string", "default": "a" * 100_000}},
        "resources": {
            "c": {"type": "OS::Heat::SoftwareConfig", "properties": {"group": "script"}},
            "d": {"type": "OS::Heat::SoftwareDeployment", "properties": deployment},
        },
    }
    project.write(json.dumps(template), "site.yaml")
    project.write("roles: {n: {nodes: {local: 1}}}", "nodes.yaml")
    made = formup.Stack(project.path / "site.yaml", nodes=project.path / "nodes.yaml")
    assert "all that a script can be given" in mistake(made.check).message


def test_two_tasks_write_one_path_only_if_the_second_follows_the_first(stack, project):
    def tasks(content, **keys):
        first = {"role": "db", "files": {"f": {"content": content}}}
        return {"a": first, "b": {"files": {"./f": {"content": "last"}}, "role": "db", **keys}}

    assert "'watch: a'" in mistake(stack(tasks("1")).check).remedy
    for content in "12":
        stack(tasks(content, watch="a")).apply()
        assert (project.work("db1") / "f").read_text() == "last"


def test_two_tasks_may_share_a_directory_but_no_file_in_it(stack, project):
    project.write("1", "one/a")
    project.write("2", "two/b")
    tasks = {name: {"files": {"d": {"source": name}}} for name in ("one", "two")}
    assert stack(tasks).check().warnings == []
    project.write("2", "two/a")
    assert "writes this path too" in mistake(stack(tasks).check).message


def test_paths_that_an_expression_may_keep_apart_pass(stack):
    files = {"{{ inputs.path }}": {"content": "a"}}
    assert stack({name: {"inputs": {"path": name}, "files": files} for name in "ab"}).check().units


def test_watching_another_role_is_refused_and_reading_its_output_follows_it(stack, project):
    def tasks(version, **keys):
        first = {"role": "db", "outputs": ["v"], "run": f"echo {version} > $FORMUP_OUTPUTS/v"}
        return {"a": first, "b": {"role": "app", "run": "echo $v >> RECORD", **keys}}

    assert "shares no node" in mistake(stack(tasks(1, watch="a")).check).message
    for version in (1, 2):
        stack(tasks(version, inputs={"v": "{{ tasks.a.primary.v }}"})).apply()
    assert project.record() == ["1", "1", "2", "2"]
