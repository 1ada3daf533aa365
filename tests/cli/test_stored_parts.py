"""A unit runs again when a part's name or digest differs from the stored one, so none may change.

Each `parts.yaml` was recorded from a release. If a test here fails, mend the code, not that file.
"""

import sys

import pytest
import yaml

from formup._actions.registry import BUILT_IN
from formup._heat.hook_calls import _CONTAINERS, _GROUPS, _METADATA
from formup._providers.aws.resources.registry import KINDS
from tests.support import stored
from tests.support.project import ROOT

PINNED = stored.having("parts.yaml")
HOW = "add a case that has these, as tests/cases/README.md describes"

pytestmark = pytest.mark.state_file


def read(path):
    return yaml.safe_load(path.read_text())


@pytest.mark.parametrize("case", PINNED)
def test_parts_have_the_names_and_digests_that_were_released(project, case):
    arguments = stored.restore(project, case)
    released, out = read(project.path / "parts.yaml"), project.path / "parts-now.yaml"
    project.command = [sys.executable, "-P", ROOT / "tests/support/parts.py", out]
    if any(unit.endswith(" on (aws)") for unit in released):
        # A plan would ask AWS. A check makes up the instances and a builder, which are left out.
        project.run("check", *arguments)
        # A step that is newer than the release has no parts, and so nothing that makes it run.
        now = {unit: parts for unit, parts in read(out).items() if parts or unit in released}
        assert of_providers(now) == of_providers(released)
    else:
        project.run("plan", *arguments)
        assert read(out) == released


def of_providers(units):
    """A check has a throw-away key, so the digest of the one secret is left to `tests/aws`."""
    return {
        unit: {name: "secret" if name == "key" else digest for name, digest in parts.items()}
        for unit, parts in units.items()
        if unit.endswith(")")
    }


def test_a_balancer_has_the_released_parts_where_its_settings_are_the_defaults(project):
    project.write("name: test\naws: {region: us-east-1, load_balancers: {b: {listeners: 80}}}")
    out = project.path / "parts-now.yaml"
    project.command = [sys.executable, "-P", ROOT / "tests/support/parts.py", out]
    project.run("check")
    assert sorted(read(out)["aws.load_balancers.b on (aws)"]) == [
        *("health_check", "idle_timeout", "listeners", "name", "scheme", "security_groups"),
        "tag clusterid",
    ]


def pinned_tasks(case):
    return {unit.partition(" on ")[0] for unit in read(stored.CASES / case / "parts.yaml")}


def test_every_action_is_pinned():
    keys = set()
    for case in set(PINNED) & set(stored.having("formup.yaml")):
        tasks = read(stored.CASES / case / "formup.yaml").get("tasks", {})
        keys.update(*(tasks[name] for name in tasks.keys() & pinned_tasks(case)))
    assert BUILT_IN.keys() - keys == set(), HOW


def test_every_kind_of_aws_resource_is_pinned():
    tasks = set().union(*map(pinned_tasks, PINNED))
    kinds = {task.split(".")[1] for task in tasks if task.startswith("aws.")}
    with_parts = {name for name, kind in KINDS.items() if not kind.is_step}
    assert with_parts - kinds == set(), HOW


def test_every_heat_config_group_is_pinned():
    groups = set()
    for case in set(PINNED) & set(stored.having("shop.yaml")):
        resources = read(stored.CASES / case / "shop.yaml")["resources"]
        for name in resources.keys() & pinned_tasks(case):
            if config := resources[name]["properties"].get("config"):
                groups.add(resources[config["get_resource"]]["properties"].get("group"))
    assert {*_GROUPS, *_CONTAINERS, *_METADATA} - groups == set(), HOW
