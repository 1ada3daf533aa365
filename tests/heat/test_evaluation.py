"""What evaluating a template asks of the Python that it runs in, and of other libraries."""

import sys
import threading

import pytest

import formup
from formup._heat.recursion import deep_recursion
from tests.support.heat import deployment

HEAD = "heat_template_version: wallaby\n"


def chain(length, form="%s"):
    """Return resources v1 to vN. Each has the value of the one before, put into `form`."""
    link = "v%d: {type: OS::Heat::Value, properties: {value: " + form + "}}\n"
    return "".join(link % (n + 1, f"{{get_attr: [v{n}, value]}}") for n in range(length))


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


@pytest.mark.parametrize("reader", ["output", "deployment"])
@pytest.mark.parametrize(("levels", "status"), [(190, 0), (1200, 2)])
def test_a_value_too_deep_to_be_stored_is_refused(project, heat, reader, levels, status):
    end = f"{{get_attr: [v{levels}, value]}}"
    values = "v0: {type: OS::Heat::Value, properties: {value: 1}}\n" + chain(levels, "[%s]")
    if reader == "output":
        heat(values, f"outputs: {{end: {{value: {end}}}}}")
    else:
        heat(values + deployment("d", f"input_values: {{v: {end}}}"))
    told = project.apply(status=status).stderr
    assert ("nested deeper than the limit of 200 levels" in told) == bool(status)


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
