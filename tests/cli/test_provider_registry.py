"""The registry of providers: what it loads, and what it makes of plug-ins' names."""

import subprocess
import sys

import pytest

from tests.support.aws import group

LOCAL = "roles: {app: {nodes: {local: 1}}}\n"
POOL = "roles: {app: {nodes: {pool: {count: 1}}}}\n"


def install(project, package, name):
    project.write("def nodes(role, value):\n    return []\n", f"site/{package}.py")
    folder = f"site/{package}-1.dist-info"
    project.write(f"[formup.providers]\n{name} = {package}", f"{folder}/entry_points.txt")
    project.write(f"Name: {package}\nVersion: 1", f"{folder}/METADATA")
    project.env["PYTHONPATH"] = str(project.path / "site")


def loaded_by_check(project):
    code = "import formup, sys; formup.Stack('formup.yaml').check(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project.path, text=True)
    return set(output.split())


@pytest.mark.parametrize(
    ("key", "uses", "does_not"),
    [
        ("aws", "name: test\naws: {region: us-east-1}", LOCAL),
        ("aws", group(), LOCAL),
        ("local", "name: test\n" + LOCAL, group()),
    ],
    ids=["aws at the top", "aws in a role too", "local"],
)
def test_a_plugin_that_takes_a_built_in_key_is_refused_where_that_is_used(
    project, key, uses, does_not
):
    install(project, "acme", key)
    project.write(does_not)
    project.run("check")

    project.write(uses)
    told = project.run("check", status=2).stderr
    assert "formup.yaml:2" in told
    assert told.count(f"'{key}' is defined by both formup and the package 'acme'") == 1
    assert "uninstall that package" in told


def test_two_plugins_with_one_name_are_refused(project):
    install(project, "acme", "pool")
    project.write(POOL)
    project.run("check")

    install(project, "other", "pool")
    told = project.run("check", status=2).stderr
    assert "'pool' is defined by both the package 'acme' and the package 'other'" in told


def test_a_file_without_providers_loads_only_their_registry(project):
    project.write(LOCAL)
    loaded = loaded_by_check(project)
    assert {name for name in loaded if "providers." in name} == {"formup._providers.registry"}
    assert "importlib.metadata" not in loaded


def test_a_file_is_checked_without_the_client_library_of_its_provider(project):
    project.write(group())
    loaded = loaded_by_check(project)
    assert "formup._providers.aws.provider" in loaded
    assert loaded.isdisjoint({"boto3", "botocore"})
