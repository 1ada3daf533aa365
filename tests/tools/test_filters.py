"""Ansible gives what `tests/unit/test_filters.py` expects of formup's filters."""

import json
import os
import subprocess

from tests.support.filters import AS_IN_ANSIBLE
from tests.support.tools import program


def test_ansible_agrees(tmp_path):
    results = ["{{ " + text + " }}" for text, _ in AS_IN_ANSIBLE]
    copy = {"content": "{{ results | to_json }}", "dest": str(tmp_path / "out")}
    play = {"hosts": "localhost", "gather_facts": False, "vars": {"results": results}}
    (tmp_path / "play.yml").write_text(json.dumps([play | {"tasks": [{"copy": copy}]}]))
    argv = [program("ansible", "ansible-playbook"), "play.yml"]
    env = os.environ | {"LC_ALL": "C.UTF-8"}
    subprocess.run(argv, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, check=True)
    assert json.loads((tmp_path / "out").read_text()) == [result for _, result in AS_IN_ANSIBLE]
