"""A playbook that each node runs for itself means what it means to Ansible, or is refused."""

import pytest

from tests.support.playbooks import cases, lay_out, records_of_ansible, take_records

SAME, GUARDED, REFUSED = cases("same"), cases("guarded"), cases("refused")


@pytest.mark.parametrize("name", SAME)
def test_the_hosts_records_are_those_of_ansible(project, name):
    project.apply(*lay_out(project, SAME[name]))
    records = take_records(project)
    assert records
    assert records == records_of_ansible(project, SAME[name])


@pytest.mark.parametrize("name", GUARDED)
def test_a_node_refuses_what_check_cannot_see_before_it_acts(project, name):
    case = GUARDED[name]
    shown = project.apply(*lay_out(project, case), status=1).stderr
    assert f"{case['at']}: " in shown
    assert case["says"] in shown
    assert take_records(project) == {}


@pytest.mark.parametrize("name", REFUSED)
def test_check_refuses_what_would_differ_at_its_line(project, name):
    case = REFUSED[name]
    shown = project.run("check", *lay_out(project, case), status=2).stderr
    errors = [each for each in shown.split("\n\n") if ": error: " in each]
    assert shown.count(": error: ") == 1, shown
    assert errors[0].startswith(f"{case['at']}: error"), shown
    assert case["says"] in shown
