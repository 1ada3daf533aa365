"""A playbook means what it means to Ansible, or is refused until the task has `together`."""

import re

import pytest
import yaml

from tests.support.playbooks import cases, lay_out, records_of_ansible, take_records, write_files

SAME, GUARDED, REFUSED = cases("same"), cases("guarded"), cases("refused")


@pytest.mark.parametrize("name", SAME)
def test_the_hosts_records_are_those_of_ansible(project, name):
    project.apply(*lay_out(project, SAME[name]))
    records = take_records(project)
    assert records
    assert records == records_of_ansible(project, SAME[name])
    project.apply(*lay_out(project, SAME[name], together=True))
    assert take_records(project) == records


def test_together_what_is_refused_leaves_the_records_of_ansible(project):
    """To save time, one playbook imports them all. The one that fails ends it, and so is last."""
    table = (GUARDED | REFUSED).items()
    sharing = {
        n: case for n, case in table if not {"hosts", "ansible.cfg"} & {*case.get("files", ())}
    }
    folders = {re.sub(r"\W", "_", name): case for name, case in sharing.items()}
    imports = []
    for folder, case in sorted(folders.items(), key=lambda pair: pair[1].get("fails", False)):
        write_files(project, case, folder)
        (project.path.parent / "records" / folder).mkdir(parents=True)
        log = f"{{{{ logs }}}}/{folder}"
        imports.append({"import_playbook": f"{folder}/site.yml", "vars": {"log": log}})
    whole = {"files": {"site.yml": yaml.safe_dump(imports)}, "log": "logs", "fails": True}
    project.apply(*lay_out(project, whole, together=True), status=1)
    records = take_records(project)
    assert records["run_once/oslo"] == "migrated\n"
    assert "run_once/bergen" not in records
    silent = folders.keys() - {name.partition("/")[0] for name in records}
    assert silent == {"any_errors_fatal", "end_play_on_a_condition"}
    assert records == records_of_ansible(project, whole)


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
