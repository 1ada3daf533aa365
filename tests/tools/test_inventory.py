"""formup must see the same hosts, groups and variables as Ansible does."""

import json
import random
import subprocess

import pytest
import yaml

from formup._clusterfile.cluster import read_node_list
from formup._model.diagnostics import Diagnostics
from formup._model.moves import Labels
from formup._source.folder import Folder
from tests.support.tools import program

INI = r"""
; before any section
lone.example.com:2200 note="two words" # a comment
[web]
web[01:03] port=80 ratio=1.50 flag=True word=true list="[1, 'a']" quoted="'5'" empty=
web[a:b]-[1:5:2]
[db]   # a comment
db1 ansible_host=192.0.2.1 ansible_user=deploy ansible_port=2222 ansible_become=yes
[fe80::1]:22
web01 port=81
[db:vars]
tier = data
colour=blue
mode=0644
ansible_group_priority=5
[web:vars]
colour=red
[site:children]
web
db
[site:vars]
tier=site
only_site={'a': None}
[all:vars]
colour=grey
[empty]
"""
YAML = """
all:
  vars: {colour: grey, flag: no, mode: 0644, when: 2024-01-02x, size: 1_000}
  hosts: {lone: }
  children:
    nodes:
      hosts:
        web[1:2]: {port: 80, map: {a: 1}}
      vars: {colour: red}
    site:
      children: {nodes: , db: {hosts: db1}}
      vars: {tier: site}
db:
  vars: {colour: blue}
"""
BESIDE = {
    "group_vars/all.yml": "colour: filed\nmap: {b: 2}\ntier: all",
    "group_vars/db/10-first.yml": "layer: 1\nfirst: on",
    "group_vars/db/20-second": "layer: 2",
    "group_vars/db/notes.txt": "not: read",
    "group_vars/db.yml": "shadowed: by the directory",
    "group_vars/ungrouped.json": '{"alone": true}',
    "host_vars/db1.yaml": "colour: own\nansible_user: admin",
    "host_vars/nobody.yml": "x: 1",
}


def ansible(project, source):
    result = subprocess.run(
        [program("ansible", "ansible-inventory"), "--inventory", source, "--list"],
        cwd=project.path,
        env={"LC_ALL": "C.UTF-8", "HOME": str(project.path.parent)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Unable to parse" not in result.stderr
    return result.stdout


def expected(listing):
    groups = json.loads(listing, object_hook=lambda found: found.get("__ansible_unsafe", found))
    variables = groups.pop("_meta")["hostvars"]

    def hosts(name):
        group = groups.get(name, {})
        return set(group.get("hosts", ())).union(*map(hosts, group.get("children", ())))

    roles = sorted(groups.keys() - {"all", "ungrouped"})
    return {h: ([r for r in roles if h in hosts(r)], variables.get(h, {})) for h in hosts("all")}


def agree(project, source):
    project.write("name: test")
    listing = ansible(project, source)
    project.write(listing, "saved/listed.json")
    assert expected(listing)
    layout = read_node_list(project.path / source, Folder(), "", Labels(), Diagnostics()).layout
    for name, group in json.loads(listing).items():
        if name != "_meta":
            assert list(layout.groups[name].children) == group.get("children", [])
            assert name == "all" or list(layout.groups[name].hosts) == group.get("hosts", [])
    for given in (source, "saved/listed.json"):
        nodes = project.json("nodes", "--nodes", given)
        assert {n["name"]: (sorted(n["roles"]), n["data"]) for n in nodes} == expected(listing)


@pytest.mark.parametrize(
    ("name", "text"), [("hosts", INI), ("hosts.yml", YAML)], ids=["ini", "yaml"]
)
@pytest.mark.parametrize("beside", [{}, BESIDE], ids=["alone", "with files"])
def test_an_inventory_reads_as_in_ansible(project, name, text, beside):
    for path, content in {name: text, **beside}.items():
        project.write(content, f"inventory/{path}")
    agree(project, f"inventory/{name}")


def test_a_directory_of_inventories_reads_as_in_ansible(project):
    for path, content in {"10-old": INI, "20-new.yml": YAML, "README.md": "#", **BESIDE}.items():
        project.write(content, f"inventory/{path}")
    agree(project, "inventory")


@pytest.mark.parametrize("seed", range(3))
def test_precedence_holds_in_tangled_groups(project, seed):
    chance = random.Random(seed)
    names = chance.sample("abcdefghij", 10)

    def variables(origin):
        return dict.fromkeys((f"v{n}" for n in chance.sample(range(12), 4)), origin)

    groups = {"all": {"vars": variables("all")}}
    for position, name in enumerate(names):
        later = names[position + 1 :]
        groups[name] = {
            "children": dict.fromkeys(chance.sample(later, min(len(later), chance.randint(0, 2)))),
            "hosts": {f"h{n}": variables(f"host in {name}") for n in chance.sample(range(30), 3)},
            "vars": variables(name) | {"ansible_group_priority": chance.choice([1, 1, 2])},
        }
    for name in chance.sample(sorted(groups), 5):
        project.write(yaml.dump(variables(f"file of {name}")), f"group_vars/{name}.yml")
    project.write(yaml.dump(groups, sort_keys=False), "hosts.yml")
    agree(project, "hosts.yml")
