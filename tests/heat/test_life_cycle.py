"""Deployments on local nodes: what runs, when, and what comes back."""

import signal

from tests.support.heat import ALL, MARK, V, applied, config, deployment
from tests.support.project import until


def test_what_a_deployment_reports_flows_into_get_attr(project, heat):
    script = (
        'echo out; echo err >&2; printf "%s|%s|%s\\n" "$map" "$json" "$n" > $heat_outputs_path.x'
    )
    declared = (
        "outputs: [{name: x}, {name: unset}]\n"
        "    inputs: [{name: json, type: Json}, {name: n, type: Number, default: '5'}]"
    )
    heat(
        config("c", script, declared)
        + deployment("a", "input_values: {map: {k: [1]}, json: {k: [1]}}", config="c")
        + deployment("b", "input_values: {v: {get_attr: [a, deploy_stdout]}}", "app2"),
        "outputs: {all: {value: [{get_attr: [a]}, {get_attr: [a, x]}, {get_attr: [a, unset]}]}}",
    )
    assert applied(project) == ["CREATE b app2out", ""]
    standard = {"deploy_stdout": "out\n", "deploy_stderr": "err\n", "deploy_status_code": 0}
    assert project.json("outputs")["all"] == [standard, "{'k': [1]}|{\"k\": [1]}|5\n", None]
    assert project.plan() == {}
    project.edit("echo out", "echo  out")
    assert project.plan() == {("a", "app1"): "update", ("b", "app2"): "maybe"}
    assert applied(project) == []


def test_updates_run_what_heat_would(project, heat):
    heat(
        deployment("plain", V)
        + deployment("after", beside="depends_on: plain,")
        + deployment("created", f"{V}, actions: [CREATE]")
        + deployment("updated", f"{V}, actions: [UPDATE]")
        + deployment("deleted", f"{V}, actions: [DELETE]", "app2")
    )
    assert sorted(applied(project)) == [
        "CREATE after app1",
        "CREATE created app1",
        "CREATE plain app1",
    ]
    assert not project.work("app2", "project").exists()
    assert applied(project) == []
    assert sorted(applied(project, "-P", "v=1")) == ["UPDATE plain app11", "UPDATE updated app11"]
    project.edit("echo ", "echo  ")
    assert len(applied(project, "-P", "v=1")) == 3
    project.run("destroy", "--yes")
    assert project.record() == ["DELETE deleted app21"]


def test_a_replacement_deletes_first_on_its_own_node_and_last_on_another(project, heat):
    flagged = config("c", MARK, "inputs: [{name: v, replace_on_change: true}]")
    heat(flagged + deployment("d", f"{V}, {ALL}", config="c"))
    project.apply("-P", "v=a")
    project.take_record()
    assert project.plan("-P", "v=b") == {
        ("d", "app1"): "create",
        ("d/replaced-1", "app1"): "delete",
    }
    assert applied(project, "-P", "v=b") == ["DELETE d app1a", "CREATE d app1b"]
    project.edit("server: app1", "server: app2")
    assert applied(project, "-P", "v=b") == ["CREATE d app2b", "DELETE d app1b"]
    project.edit("  d: ", "  renamed: ")
    assert applied(project, "-P", "v=b") == []
    project.edit("renamed: {", "renamed: {deletion_policy: Retain, ")
    assert applied(project, "-P", "v=b") == []
    project.run("destroy", "--yes")
    assert project.record() == []


def test_a_failure_stops_the_stack_and_is_created_anew(project, heat):
    heat(
        config(
            "c",
            f'{MARK}; test "$v" != exit || exit 3; '
            'test "$v" != say || echo no > $heat_outputs_path.bad',
            "outputs: [{name: bad, error_output: true}]",
        )
        + deployment("d", V, config="c")
        + deployment("next", V, beside="depends_on: d,")
    )
    assert len(applied(project)) == 2
    assert "d on app1: FAILED: exit code 3" in project.apply("-P", "v=exit", status=1).stderr
    assert "it reported bad: no" in project.apply("-P", "v=say", status=1).stderr
    assert applied(project, "-P", "v=x") == [
        *("UPDATE d app1exit", "CREATE d app1say", "CREATE d app1x", "UPDATE next app1x")
    ]


def test_no_signal_is_not_waited_for_and_still_runs(project, heat):
    silent = "signal_transport: NO_SIGNAL"
    heat(
        config("slow", f"GATE; {MARK}; exit 1")
        + deployment("quiet", f"{silent}, name: z", config="slow")
        + deployment("here", "name: a", beside="depends_on: quiet,")
        + deployment("there", server="app2", beside="depends_on: quiet,")
        + deployment("second", f"{silent}, name: '2'", "app3")
        + deployment("first", f"{silent}, name: '1'", "app3")
        + deployment("held", silent, "elsewhere"),
        "outputs: {code: {value: {get_attr: [quiet, deploy_status_code]}}}",
    )
    run = project.start("apply", "--yes", "--nodes", "nodes.yaml")
    until(lambda: len(project.record()) == 3)
    assert [line for line in project.record() if "app3" in line] == [
        "CREATE first app3",
        "CREATE second app3",
    ]
    project.open_gate()
    assert run.wait() == 0
    assert project.record()[3:] == ["CREATE quiet app1", "CREATE here app1"]
    assert "it failed (exit code 1), which NO_SIGNAL hides" in run.output()
    assert "the server 'elsewhere' is not a node, so its config is held" in run.output()
    assert project.json("outputs") == {"code": None}


def test_a_killed_apply_collects_the_deployment_that_ran_on(project, heat):
    heat(
        config("slow", f"{MARK}; GATE; echo -n late")
        + deployment("d", config="slow")
        + deployment("next", "input_values: {v: {get_attr: [d, deploy_stdout]}}")
    )
    run = project.start("apply", "--yes", "--nodes", "nodes.yaml")
    until(project.record)
    run.send_signal(signal.SIGKILL)
    run.wait()
    project.open_gate()
    assert applied(project) == ["CREATE d app1", "CREATE next app1late"]


def test_a_group_goes_in_batches_and_follows_its_keys(project, heat):
    script = 'echo "in $deploy_action" >> RECORD; sleep 0.2; echo "out" >> RECORD; '
    script += "echo -n $deploy_resource_name"
    heat(
        config("c", script)
        + f"""
g:
  type: OS::Heat::SoftwareDeployments
  update_policy: {{rolling_update: {{max_batch_size: 2}}, batch_create: {{}}}}
  properties: {{config: {{get_resource: c}}, servers: {{x: app1, y: app2, z: app3}}, {V}, {ALL}}}
""",
        "outputs: {keys: {value: {get_attr: [g, deploy_stdouts]}}}",
    )
    assert applied(project) == ["in CREATE", "out"] * 3
    assert project.json("outputs") == {"keys": {"x": "x", "y": "y", "z": "z"}}
    project.apply("-P", "v=1")
    ends = {task: (unit["started"], unit["ended"]) for (task, _), unit in project.status().items()}
    assert max(ends["g/x"][1], ends["g/y"][1]) <= ends["g/z"][0]
    assert ends["g/y"][0] < ends["g/x"][1]
    project.edit(", z: app3", ", w: app3")
    assert project.plan("-P", "v=1") == {("g/w", "app3"): "create", ("g/z", "app3"): "delete"}
    assert project.plan("-P", "v=1", "--force", "g").keys() > {("g/x", "app1"), ("g/y", "app2")}


def test_a_component_runs_the_entry_of_each_action(project, heat):
    heat(
        """
        c:
          type: OS::Heat::SoftwareComponent
          properties:
            configs:
              - {tool: script, actions: [CREATE], config: echo install >> RECORD}
              - {tool: script, actions: [DELETE], config: echo remove >> RECORD}
        """.replace("\n        ", "\n").rstrip()
        + "\n"
        + deployment("d", V, config="c")
    )
    assert applied(project) + applied(project, "-P", "v=1") == ["install"]
    project.run("destroy", "--yes")
    assert project.record() == ["remove"]


def test_structured_configs_become_files_and_metadata(project, heat):
    def structured(name, group, body, more=""):
        return f"""
{name}: {{type: OS::Heat::StructuredConfig, properties: {{group: {group}, config: {body}}}}}
{name}d:
  type: OS::Heat::StructuredDeployment
  properties: {{config: {{get_resource: {name}}}, server: app1, input_values: {{k: [1]}}, {more}}}
"""

    heat(
        structured("a", "json-file", "{sub/a.json: {k: {get_input: k}, no: {get_input: x}}}")
        + structured("b", "os-apply-config", "{db: {host: h}}", "signal_transport: NO_SIGNAL")
        + structured("c", "apply-config", "{db: {who: {get_input: deploy_server_id}}}")
    )
    project.apply()
    work = project.work("app1", "project")
    assert " ".join((work / "sub/a.json").read_text().split()) == '{ "false": null, "k": [ 1 ] }'
    assert (work / "sub").stat().st_mode & 0o777 == 0o700
    assert (
        "".join((work / "metadata.json").read_text().split()) == '{"db":{"host":"h","who":"app1"}}'
    )
    heat(structured("b", "os-apply-config", "{db: {host: h}}", "signal_transport: NO_SIGNAL"))
    project.apply("--remove", "cd")
    assert "who" not in (work / "metadata.json").read_text()
    heat(structured("a", "json-file", "{a: {get_input: x}}", "input_values_validate: STRICT"))
    assert "reads the input 'x'" in project.run("check", status=2).stderr


def test_another_group_goes_to_the_nodes_own_hook(project, heat):
    heat(
        config("c", "recipe", "outputs: [{name: echo}]", "chef") + deployment("d", V, config="c"),
        "outputs: {echo: {value: {get_attr: [d, echo]}}}",
    )
    assert "app1 has no hook for the group 'chef'" in project.apply(status=1).stderr
    project.write(
        """
        #!/usr/bin/env python3
        import json, sys
        given = json.load(sys.stdin)
        value = given["inputs"][0]["value"]
        json.dump({"echo": [given["config"], value], "deploy_status_code": int(value)}, sys.stdout)
        """,
        "hooks/chef",
    )
    (project.path / "hooks/chef").chmod(0o755)
    project.env["HEAT_CONFIG_HOOKS"] = str(project.path / "hooks")
    assert "the hook chef reported status 4" in project.apply("-P", "v=4", status=1).stderr
    project.apply("-P", "v=0")
    assert project.json("outputs") == {"echo": ["recipe\n", "0"]}


def test_servers_are_bound_by_name_first_and_stay_bound(project, heat):
    group = """
g:
  type: OS::Heat::ResourceGroup
  properties: {count: 1, resource_def: {type: OS::Heat::DeployedServer}}
s: {type: OS::Nova::Server, properties: {name: app1, flavor: m1, networks: [{network: lan}]}}
keys: {type: OS::Nova::KeyPair, properties: {name: k}}
"""
    heat(
        group,
        """
        outputs:
          g: {value: {get_attr: [g, refs_map]}}
          s: {value: [{get_resource: s}, {get_attr: [s, networks, lan, 0]}]}
        """,
    )
    assert "OS::Nova::KeyPair is not enforced" in project.apply().stderr
    address = project.json("nodes")[0]["address"]
    assert project.json("outputs") == {"g": {"0": "app2"}, "s": ["app1", address]}
    project.edit("count: 1", "count: 2")
    project.edit("name: app1", "name: app2")
    project.apply()
    assert project.json("outputs") == {"g": {"0": "app2", "1": "app3"}, "s": ["app1", address]}

    project.edit("count: 2", "count: 1, removal_policies: [{resource_list: [app2]}]")
    project.apply()
    assert project.json("outputs")["g"] == {"1": "app3"}
    project.edit("count: 1", "count: 2")
    refused = project.run("plan", status=2).stderr
    assert "no node is left for the server g/2" in refused
    assert "app2: the removal policy of g lists it" in refused
    assert "formup release" not in refused  # The policy has its very name.


def test_what_depends_on_an_output_is_expanded_during_the_run(project, heat):
    project.write(
        f"""
        heat_template_version: wallaby
        parameters: {{config: {{type: string}}, v: {{type: string}}}}
        resources:
          secret: {{type: OS::Heat::RandomString}}
          d:
            type: OS::Heat::SoftwareDeployment
            properties: {{config: {{get_param: config}}, server: app2, {V}, {ALL}}}
        outputs: {{secret: {{value: {{get_resource: secret}}}}}}
        """,
        "member.yaml",
    )
    heat(
        config("c", 'echo -n "$v"')
        + deployment("ask", V, config="c")
        + """
g:
  type: OS::Heat::ResourceGroup
  properties:
    count: {get_attr: [ask, deploy_stdout]}
    resource_def: {type: member.yaml, properties: {config: {get_resource: mark}, v: "-%index%"}}
"""
        + deployment(
            "last",
            ALL,
            "{list_join: ['', [app, {get_attr: [ask, deploy_stdout]}]]}",
            beside="depends_on: g,",
        ),
        "outputs: {secrets: {value: {get_attr: [g, secret]}}}",
    )
    assert project.plan("-P", "v=2") == {
        ("ask", "app1"): "create",
        ("g", ""): "maybe",
        ("last", ""): "maybe",
    }
    assert "--limit" in project.apply("-P", "v=2", "--limit", "app1", status=2).stderr
    assert applied(project, "-P", "v=2") == [
        "CREATE d app2-0",
        "CREATE d app2-1",
        "CREATE last app2",
    ]
    secrets = project.json("outputs", "--show-secrets")["secrets"]
    assert len(set(secrets)) == 2
    assert project.plan("-P", "v=2") == {}
    assert applied(project, "-P", "v=1") == [
        "DELETE d app2-1",
        "CREATE last app1",
        "DELETE last app2",
    ]
    assert project.json("outputs", "--show-secrets")["secrets"] == secrets[:1]
    project.run("destroy", "--yes")
    assert project.record() == ["DELETE last app1", "DELETE d app2-0"]


def test_hidden_values_and_what_is_made_of_them_stay_hidden(project, heat):
    heat(
        config("c", 'echo "$whole $half $sum $random"')
        + "r: {type: OS::Heat::RandomString}\n"
        + deployment(
            "d",
            "input_values: {whole: {get_param: v}, half: {str_split: [':', {get_param: v}, 1]},"
            f" sum: {{digest: [md5, {{get_param: v}}]}}, random: {{get_resource: r}}}}, {ALL}",
            config="c",
        ),
        "outputs: {said: {value: {get_attr: [d, deploy_stdout]}}}",
    )
    project.edit("default: ''", "hidden: true")
    shown = project.apply("-P", "v=admin:first-horse").stdout
    shown += project.run("plan", "-P", "v=admin:second-horse", "--out", "saved.plan").stdout
    shown += project.run("logs").stdout + project.run("outputs").stdout
    said = project.json("outputs", "--show-secrets")["said"].split()
    assert said[:2] == ["admin:first-horse", "first-horse"]
    stored = b"".join(path.read_bytes() for path in project.path.rglob("*") if path.is_file())
    for text in (*said, "second-horse"):
        assert text not in shown
        assert text.encode() not in stored


def test_a_random_string_stays_until_its_properties_change(project):
    project.write(
        """
        heat_template_version: wallaby
        parameters: {zone: {type: string, default: a, immutable: true}}
        resources:
          r:
            type: OS::Heat::RandomString
            properties:
              length: 6
              character_classes: [{class: digits, min: 4}]
              character_sequences: [{sequence: "#", min: 2}]
        outputs: {r: {value: {get_attr: [r, value]}}}
        """
    )

    def value():
        project.apply()
        return project.json("outputs", "--show-secrets")["r"]

    first = value()
    assert (first.count("#"), sum(map(str.isdigit, first))) == (2, 4)
    assert value() == first
    project.edit("length: 6", "length: 40")
    longer = value()
    assert len(longer) == 40
    assert "'zone' is immutable" in project.apply("-P", "zone=b", status=2).stderr
    project.run("destroy", "--yes")
    assert value() != longer


def test_a_saved_plan_and_a_rollback_cover_every_file(project):
    project.write("- name: App", "roles_data.yaml")
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    project.write("echo one $v >> RECORD", "sub/run.sh")
    project.write(
        "resource_registry: {My::App: sub/app-part.yaml}\nparameter_defaults: {v: a}", "env.yaml"
    )
    project.write(
        "heat_template_version: wallaby\nresources:\n{% for role in roles %}\n"
        "  {{ role.name }}: {type: 'My::{{ role.name }}'}\n{% endfor %}",
        "top.j2.yaml",
    )
    project.write(
        "heat_template_version: wallaby\nparameters: {v: {type: string}}\nresources:\n"
        "  mark: {type: OS::Heat::SoftwareConfig,\n"
        "         properties: {group: script, config: {get_file: run.sh}}}\n"
        "  "
        + deployment("{{role}}", V)
        .replace("}}}", "} } }")
        .replace("}}", "} }", 3)
        .replace("{{role} }", "{{role}}"),
        "sub/part.role.j2.yaml",
    )
    stack = ["-f", "top.j2.yaml", "-e", "env.yaml", "--nodes", "nodes.yaml"]
    project.run("plan", *stack, "--out", "saved.plan")
    project.edit("one", "two", "sub/run.sh")
    assert "stale" in project.run("apply", "--plan", "saved.plan", status=2).stderr
    project.edit("two", "one", "sub/run.sh")
    project.run("apply", "--plan", "saved.plan")
    project.edit("one", "two", "sub/run.sh")
    project.edit("v: a", "v: b", "env.yaml")
    project.apply(*stack)
    project.run("rollback", "--yes", "--to", "1", "-f", "top.j2.yaml")
    assert project.record() == ["one a", "two b", "one a"]
    assert project.json("status", "-f", "top.j2.yaml")["units"][0]["task"] == "App/App"
