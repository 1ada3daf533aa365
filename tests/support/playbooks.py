"""The table of playbooks in `tests/cases/ansible`, to run with formup and with ansible-playbook."""

import json
import subprocess

import yaml

from tests.support.project import ROOT
from tests.support.tools import program

CASES = ROOT / "tests/cases/ansible"


def cases(*tables):
    """Return the cases of these tables by their names, by default those of all."""
    tables = tables or ("same", "guarded", "refused")
    texts = ((CASES / f"{table}.yaml").read_text() for table in tables)
    return {name: case for text in texts for name, case in yaml.safe_load(text).items()}


def write_files(project, case, folder="."):
    """Write a case's playbook, its inventory and its other files into a folder of the project."""
    files = {"hosts": (CASES / "hosts").read_text()} | case.get("files", {})
    if "play" in case:
        body = "".join(f"  {line}\n" for line in case["play"].splitlines())
        head = f"- hosts: {case.get('hosts', 'db')}\n  gather_facts: false\n"
        files["site.yml"] = head + body + case.get("then", "")
    for name, text in files.items():
        project.write(text, f"{folder}/{name}")
        (project.path / folder / name).chmod(case.get("modes", {}).get(name, 0o644))


def lay_out(project, case, **options):
    """Write a case's files, and a cluster file whose task has these `options` under `ansible`.

    Return the arguments that give formup its nodes.
    """
    write_files(project, case)
    task = {
        "inputs": _inputs(project, case),
        "env": {"PATH": f"{program('ansible', 'ansible-playbook').parent}:/usr/bin:/bin"},
        "ansible": {"playbook": "site.yml"} | case.get("ansible", {}) | options,
    }
    project.write(yaml.safe_dump({"name": "test", "tasks": {"site": task | case.get("task", {})}}))
    take_records(project)
    return ["--nodes", case.get("nodes", "hosts")]


def _inputs(project, case):
    return {case.get("log", "log"): str(project.path.parent / "records")} | case.get("inputs", {})


def take_records(project):
    """Return what each host has written down, and start afresh."""
    directory = project.path.parent / "records"
    directory.mkdir(exist_ok=True)
    paths = [path for path in directory.rglob("*") if path.is_file()]
    records = {str(path.relative_to(directory)): path.read_text() for path in paths}
    for path in paths:
        path.unlink()
    return records


def records_of_ansible(project, case):
    """Run a case that is laid out with ansible-playbook, and return the hosts' records."""
    words = ["--inventory", case.get("nodes", "hosts"), "-e", json.dumps(_inputs(project, case))]
    if role := case.get("task", {}).get("role"):
        words += ["--limit", role]
    if tags := case.get("ansible", {}).get("skip_tags"):
        words += ["--skip-tags", ",".join(tags)]
    result = subprocess.run(
        [program("ansible", "ansible-playbook"), *words, "site.yml"],
        cwd=project.path,
        env={"LC_ALL": "C.UTF-8", "HOME": str(project.path.parent), "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert bool(result.returncode) == case.get("fails", False), result.stdout + result.stderr
    return take_records(project)
