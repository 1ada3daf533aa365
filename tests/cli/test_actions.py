"""The registry of actions: what it loads, and what it makes of plug-ins' names."""

import re
import shutil
import subprocess
import sys

import pytest

from formup._actions.registry import BUILT_IN, action_class
from tests.support.project import ROOT

ONE = "roles: {app: {nodes: {local: 1}}}\n"


def install(project, package, name):
    project.write("def apply(unit, value):\n    pass\n", f"site/{package}.py")
    folder = f"site/{package}-1.dist-info"
    project.write(f"[formup.hooks]\n{name} = {package}", f"{folder}/entry_points.txt")
    project.write(f"Name: {package}\nVersion: 1", f"{folder}/METADATA")
    project.env["PYTHONPATH"] = str(project.path / "site")


@pytest.mark.parametrize("key", ["run", "timeout"])
def test_a_plugin_that_takes_a_built_in_key_is_refused_where_that_is_used(project, key):
    install(project, "acme", key)
    project.write(ONE + "tasks: {a: {files: {f: {content: x}}}}")
    project.run("check")

    project.write(ONE + "tasks:\n  a: {run: 'true', timeout: 5}")
    told = project.run("check", status=2).stderr
    assert "formup.yaml:3" in told
    assert f"'{key}' is defined by both formup and the package 'acme'" in told
    assert "uninstall that package" in told


def test_two_plugins_with_one_name_are_refused(project):
    install(project, "acme", "line")
    project.write(ONE + "tasks: {a: {line: x}}")
    project.run("check")

    install(project, "other", "line")
    told = project.run("check", status=2).stderr
    assert "'line' is defined by both the package 'acme' and the package 'other'" in told


def test_a_file_loads_only_the_actions_that_it_uses(project):
    project.write(ONE + "tasks: {a: {run: 'true'}}")
    code = "import formup, sys; formup.Stack('formup.yaml').check(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project.path, text=True)
    loaded = set(output.split())
    actions = {name.split(".")[2] for name in loaded if name.startswith("formup._actions.")}
    assert actions == {"base", "registry", "script"}
    assert loaded.isdisjoint({"jinja2", "importlib.metadata"})


def test_the_action_in_the_architecture_page_works(project, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    action, hook = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    package = shutil.copytree(ROOT / "src/formup", tmp_path / "src/formup")
    (package / "_actions/symlink.py").write_text(action)
    (package / "_runner/hooks/symlink.py").write_text(hook)
    registry, (line,) = package / "_actions/registry.py", re.findall(r'`("symlink": .*?)`', page)
    registry.write_text(registry.read_text().replace("BUILT_IN = {", f"BUILT_IN = {{{line},"))
    project.env["PYTHONPATH"] = str(package.parent)

    project.write(ONE + "tasks: {a: {symlink: {path: current}}}")
    assert "'symlink' has no 'to'" in project.run("check", status=2).stderr
    project.edit("current", "current, to: '{{ node.name }}'")
    project.apply()
    link = project.work("app1", "project") / "current"
    assert str(link.readlink()) == "app1"
    link.unlink()
    assert "current does not point to app1" in project.run("drift", status=3).stdout


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_action_has_a_hook(name):
    action = action_class(name)
    assert (ROOT / f"src/formup/_runner/hooks/{action.hook}.py").is_file()
    assert action.hook == name or not action.leftovers
