"""What an operator is told about a template's mistakes, beyond what Heat would say."""

import pytest

HEAD = "heat_template_version: wallaby\n"
CONFIG = "c: {type: OS::Heat::SoftwareConfig, properties: {group: script, config: 'true'}}"


def found(project, *args, status=2):
    listed = project.json("check", *args, status=status)["diagnostics"]
    return [(d["file"], d["line"], f"{d['message']}; {d['remedy']}") for d in listed]


def deployed(properties):
    return f"d:\n    type: OS::Heat::SoftwareDeployment\n    properties: {{{properties}}}"


@pytest.mark.parametrize(
    ("resource", "line", "words"),
    [
        ("n: {type: OS::Neutron::Net}", 4, "{OS::Neutron::Net: OS::Heat::None}"),
        ("n: {type: OS::Heat::Valeu}", 4, "did you mean 'Value'?"),
        ("n: {type: missing.yaml}", 4, "missing.yaml"),
        ("n: {type: 'http://localhost/a.yaml'}", 4, "fetches no URL"),
        ("n: {type: OS::Heat::None, depends_on: cc}", 4, "did you mean 'c'?"),
        ("n: {type: OS::Heat::None, external_id: x}", 4, "cannot adopt"),
        (deployed("config: {get_resource: c}, server: app9"), 6, "did you mean 'app1'?"),
        (deployed("config: c, server: app1"), 6, "give the get_resource of a config"),
        (deployed("config: {get_resource: c}, sever: app1"), 6, "did you mean 'server'?"),
    ],
)
def test_a_mistake_has_its_line_and_a_remedy(project, resource, line, words):
    project.write("roles: {app: {nodes: {local: 1}}}", "nodes.yaml")
    project.write(f"{HEAD}resources:\n  {CONFIG}\n  {resource}\n")
    ((file, at, text),) = found(project, "--nodes", "nodes.yaml")
    assert (file, at) == ("formup.yaml", line)
    assert words in text


def test_the_mistakes_of_all_files_come_at_once_and_each_only_once(project):
    project.write(f"{HEAD}outputs:\n  o: {{value: {{get_param: nope}}}}", "member.yaml")
    project.write("parameters: {typo: 1}", "env.yaml")
    project.write(
        """
        heat_template_version: wallaby
        parameters: {needed: {type: string}}
        resources:
          g:
            type: OS::Heat::ResourceGroup
            properties: {count: 3, resource_def: {type: member.yaml}}
          v: {type: OS::Heat::Value, properties: {value: {get_attr: [g, o]}}}
        """
    )
    assert [file for file, _, _ in found(project, "-e", "env.yaml")] == [
        "env.yaml",
        "formup.yaml",
        "member.yaml",
    ]


def test_a_duplicate_key_loads_with_a_warning_that_has_both_places(project):
    project.write(f"{HEAD}outputs:\n  o: {{value: 1}}\n  o: {{value: 2}}\n")
    ((_, line, text),) = found(project, status=0)
    assert line == 4
    assert "formup.yaml:3" in text
    project.apply()
    assert project.json("outputs") == {"o": 2}


def test_what_is_not_enforced_or_not_run_gets_a_warning(project):
    held = deployed("config: {get_resource: c}, server: elsewhere, signal_transport: NO_SIGNAL")
    project.write(f"{HEAD}resources:\n  {CONFIG}\n  {held}\n  k: {{type: OS::Nova::KeyPair}}\n")
    first, second = found(project, status=0)
    assert "is held" in first[2]
    assert "not enforced" in second[2]
    assert project.plan() == {}


def test_a_mistake_in_jinja_is_shown_in_its_source_through_includes_and_loops(project):
    project.write("[{name: A}, {name: B}]", "roles_data.yaml")
    project.write(f"{HEAD}resources:\n{{% include 'steps.j2' %}}\n", "site.j2.yaml")
    (project.path / "steps.j2").write_text(
        "{% for role in roles %}\n"
        "  {{role.name}}:\n"
        "    type: OS::Heat::None\n"
        "{% if role.name == 'B' %}\n"
        "    depends_on: C\n"
        "{% endif %}\n"
        "{% endfor %}\n"
    )
    ((file, line, text),) = found(project, "-f", "site.j2.yaml")
    assert (file, line) == ("steps.j2", 5)
    assert "no resource 'C'" in text


def test_a_template_that_contains_itself_is_refused(project):
    project.write(f"{HEAD}resources: {{again: {{type: formup.yaml}}}}")
    ((_, _, text),) = found(project)
    assert "contains itself" in text


def test_a_long_output_is_left_to_the_outputs_command(project):
    project.write(f"{HEAD}outputs: {{long: {{value: {'x' * 3000}}}}}")
    assert "3,000 characters; 'formup outputs long'" in project.apply().stdout
    assert project.json("outputs") == {"long": "x" * 3000}
