"""What a program exports, before real Heat."""

import subprocess

import formup
from tests.support.project import ROOT
from tests.support.upstream import of_heat


def test_heat_accepts_the_configs_and_deployments_of_instances(project):
    for name, transport in (("good", "HEAT_SIGNAL"), ("bad", "NO_TRANSPORT")):
        template = formup.Template(name)
        password = template.param("password", hidden=True, default="x")
        db, web = template.instance("db"), template.instance("web")
        first = db.add_software_config("a", "#!/bin/sh", {"pw": password}, "script", transport)
        web.add_software_config("b", {"k": first.stdout}, {"data": {"get_file": "x"}}, "hiera")
        web.add_structured_config("c", {"k": [1]}, signal_transport="NO_SIGNAL", after=first)
        project.write(template.export(), f"{name}/template.yaml")
    command = [of_heat("python"), ROOT / "rig/ask_heat.py", "--validate", "good", "bad"]
    said = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=False)
    good, bad = said.stdout.splitlines()
    assert good == "valid good"
    assert bad.startswith("REFUSED bad")
    assert "NO_TRANSPORT" in bad
