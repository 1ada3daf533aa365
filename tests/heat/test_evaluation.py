"""What evaluating a template asks of the Python that it runs in, and of other libraries."""

import sys
import threading

import pytest

import formup
from formup._heat.recursion import deep_recursion

HEAD = "heat_template_version: wallaby\n"


def chain(length):
    """Return resources v1 to vN, of which each has the value of the one before, back to v0."""
    link = "v{}: {{type: OS::Heat::Value, properties: {{value: {{get_attr: [v{}, value]}}}}}}\n"
    return "".join(link.format(number + 1, number) for number in range(length))


@pytest.mark.parametrize("body", ["outputs: {one: {value: 1}}", "outputs: {one: {}}", "outputs: ["])
def test_checking_a_template_leaves_the_recursion_limit_as_it_was(project, body):
    project.write(HEAD + body)
    limit = sys.getrecursionlimit()
    try:
        formup.Stack(project.path / "formup.yaml").check()
    except formup.InputError:
        assert "value" not in body
    assert sys.getrecursionlimit() == limit


def test_the_limit_stays_raised_until_the_last_thread_has_done():
    limit, entered, may_leave = sys.getrecursionlimit(), threading.Event(), threading.Event()

    @deep_recursion()
    def evaluate():
        entered.set()
        may_leave.wait()

    thread = threading.Thread(target=evaluate, daemon=True)
    with deep_recursion():
        thread.start()
        entered.wait()
    meanwhile = sys.getrecursionlimit()
    may_leave.set()
    thread.join()
    assert meanwhile > limit
    assert sys.getrecursionlimit() == limit


def test_an_output_reaches_its_readers_through_a_long_chain_of_resources(project, heat):
    end, mark = "{get_attr: [v400, value]}", "config: {get_resource: mark}"
    heat(
        f"first: {{type: OS::Heat::SoftwareDeployment, properties: {{{mark}, server: app1}}}}\n"
        "v0: {type: OS::Heat::Value,"
        " properties: {value: {get_attr: [first, deploy_status_code]}}}\n"
        f"{chain(400)}"
        "reader: {type: OS::Heat::SoftwareDeployment,"
        f" properties: {{{mark}, server: app1, input_values: {{v: {end}}}}}}}\n"
        "group: {type: OS::Heat::ResourceGroup,"
        f" properties: {{count: {end}, resource_def: {{type: OS::Heat::None}}}}}}\n",
        f"outputs: {{end: {{value: {end}}}}}",
    )
    limit = sys.getrecursionlimit()
    project.apply()
    assert project.record() == ["CREATE first app1", "CREATE reader app10"]
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    ("expression", "status"),
    [
        ("", 0),
        ("*/5 0-6 * jan mon-fri", 0),
        ("@daily", 0),
        ("61 * * * *", 2),
        ("a b c d e", 2),
        ("@sometimes", 2),
        ("* * *", 2),
    ],
)
def test_a_cron_expression_has_to_name_real_times(project, expression, status):
    constraints = "constraints: [{custom_constraint: cron_expression}]"
    project.write(f"{HEAD}parameters: {{when: {{type: string, {constraints}}}}}")
    checked = project.run("check", "-P", f"when={expression}", status=status)
    assert ("give a valid cron_expression" in checked.stderr) == bool(status)
