"""The files that formup gives a node yield the pillar that Salt makes of the whole tree."""

import json
import random
import subprocess
import textwrap

from formup._actions.salt.minion import Minion
from formup._actions.salt.pillar import Pillar
from formup._actions.salt.roots import Roots
from formup._source.bundles import pack_directory
from formup._source.folder import Folder
from tests.support.needs import need_programs, need_root
from tests.support.tools import program

# It uses the class with which a master makes a pillar, with grains that it is given.
ORACLE = """
import json, sys, salt.config, salt.pillar
home, config, cases = json.load(sys.stdin)
pillars = []
for root, grains in cases:
    opts = salt.config.apply_minion_config(
        dict(config, root_dir=home, id=grains["id"], file_client="local", grains=grains,
             pillar_roots={"base": [root]}, file_roots={"base": []})
    )
    pillars.append(salt.pillar.Pillar(opts, grains, grains["id"], "base").compile_pillar())
print(json.dumps(pillars, default=repr))
"""
CONFIG = {"nodegroups": {"listed": ["db1", "x"], "mixed": "N@listed or G@roles:web", "re": "w[e]b"}}
KNOWN = [
    {"id": "db1", "roles": ["db"], "os_family": "Debian", "ipv4": ["10.0.0.1"], "site": {"a": 1}},
    {"id": "web1", "roles": ["web"], "os_family": "RedHat", "ipv4": ["10.1.0.1"], "site": {"a": 2}},
]
UNKNOWN = {"ip4_interfaces": {"eth0": ["192.0.2.1"]}, "num_cpus": 4, "rack": "a"}
TERMS = (
    "db* web? [dw]*1 db[1:3] L@db1,x L@db E@eb E@w.b G@roles:db G@site:a:2 G@os_family:deb*"
    " P@os_family:(Red|Suse) G|@site|a|1 S@10.0.0.0/16 S@10.1.0.1 I@a:* N@listed N@mixed N@re"
)
TREE = {
    "top.sls": """
        include: [more]
        base:
          '*': [{order: 2}, all, yaml, 'nodes.{{ grains.id }}', simple, header, json]
          'db.': [{match: pcre}, {order: 3}, late]
          'db1,web': [{match: list}, 'glob.*']
          'roles:web': [{match: grain}, absent, {ignore_missing: true}]
          '10.1.0.0/16': [{match: ipcidr}, {order: 1}, late]
          listed: [{match: nodegroup}, package]
          'G@rack:a': [rack]
          'G@rack:b and nobody': [nodes.db1]
          'web1': [nodes.db1]
          {% for role in grains.roles %}
          'G@roles:{{ role }} or nobody': [{{ role }}]
          {% endfor %}
        """,
    "late.sls": "winner: late",
    "rack.sls": "rack: known only to the node",
    "db.sls": "#!py\ndef run():\n    return {'python': __grains__['num_cpus']}",
    "web.sls": "#!yaml\nraw: '{{ kept }}'",
    "json.sls": '#!jinja|json\n{"json": {{ grains.site | json }}, "n": "{{ grains.num_cpus }}"}',
    "yaml.sls": "\ufeffmode: 0644\r\nday: 2020-01-02\r\ntext: |\r\n  {{ sls }}\r\n",
    "header.sls": '#jinja2: {"trim_blocks": true}\nh: "{% if 1 %}\na{% endif %}\nb"\n',
    "simple.sls": "simple: {{ grains.rack ~ '-' ~ grains.num_cpus }}",
    "glob/a.sls": "glob: a",
    "glob/b.sls": "glob: b",
    "nodes/db1.sls": "own: only-db1",
    "nodes/web1.sls": "own: only-web1",
    "package/init.sls": "include: [.inner, {given: {defaults: {word: hi}, key: 'a:b'}}]",
    "package/inner.sls": "{% from './map.jinja' import m %}\ninner: {{ m(tpldir) }}",
    "package/map.jinja": "{% macro m(x) %}{{ x }}-{{ grains.id }}{% endmacro %}",
    "given.sls": "word: {{ word }}",
    "keys.yaml": "db1: {key: \"only-db1 '{{ '{{' }}\\n\", mode: 0600}\n"
    "web1: {key: only-web1, mode: 1}",
    "all.sls": """
        {% import_yaml 'keys.yaml' as keys %}
        {% load_json as extra %}{"a": [3, 1, 3]}{% endload %}
        {% set own = keys[grains['id']] %}
        winner: all
        key: {{ own.key | yaml_encode }}
        whole: {{ own | json }}
        printed: {{ own }}
        flow: {a: {{ own.mode + 1 }}}
        unique: {{ extra.a | unique }}
        address: {{ grains['ip4_interfaces'].eth0 | first | regex_replace('2', 'x') }}
        workers: {{ salt['grains.get']('num_cpus', 1) * 2 }} of {{ grains.get('none', 'some') }}
        {% if grains.id | regex_match('D(b)', ignorecase=True) %}
        name: {{ grains.id | regex_replace('[0-9]', '') }} {{ grains.id | regex_search('(.)1') }}
        {% endif %}
        block: |
          {% filter indent(2) %}{% include 'glob/a.sls' %}
        more{% endfilter %}
        site: {{ salt.grains.get('site:a') }}
        package: {{ salt['grains.filter_by']({'Deb*': {'n': 'apache2'}, 'default': {'n': 'httpd'},
                                              'b': {'port': 80}}, base='b') }}
        literal: "{% raw %}{{ 6 * 7 }} {% x %}{% endraw %}"
        {% if salt['match.compound']('G@roles:db and not web*') %}
        password: only-db1
        {% endif %}
        """,
}


def random_target(rng, depth=0):
    if depth > 2 or rng.random() < 0.3:
        return rng.choice(TERMS.split())
    form = rng.choice(["{} and {}", "{} or {}", "not {}", "( {} )", "{} not {}", "{} {}", "{} or"])
    return form.format(random_target(rng, depth + 1), random_target(rng, depth + 1))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def test_a_nodes_files_give_the_pillar_of_the_whole_tree(tmp_path):
    need_root()
    need_programs("unshare")
    rng = random.Random(23)
    targets = {random_target(rng): [f"match.{number}"] for number in range(150)}
    more = {"more.sls": json.dumps({"base": targets | {"web1": ["nodes.web1"]}})}
    more |= {f"match/{number}.sls": f"match{number}: true" for number in range(150)}
    tree = {name: textwrap.dedent(t) if t[0] == "\n" else t for name, t in TREE.items()}
    write(tmp_path / "whole", tree | more)
    roots = Roots([pack_directory(tmp_path / "whole", None, Folder())])
    pillar, cases = Pillar(roots, CONFIG, ["rack.sls", "db.sls"], is_strict=True), []
    for grains, other in zip(KNOWN, KNOWN[::-1], strict=True):
        files = pillar.part_of(Minion(grains["id"], grains, CONFIG), lambda grain: False).files
        assert f"only-{other['id']}" not in "".join(files.values())
        write(tmp_path / grains["id"], files)
        cases += [(str(tmp_path / root), grains | UNKNOWN) for root in ("whole", grains["id"])]
    answer = subprocess.run(
        ["unshare", "--net", program("salt", "python"), "-c", ORACLE],
        input=json.dumps([str(tmp_path / "home"), CONFIG, cases]),
        capture_output=True,
        text=True,
        check=False,
    )
    assert answer.returncode == 0, answer.stderr
    whole_db, db, whole_web, web = json.loads(answer.stdout)
    assert "_errors" not in whole_db | whole_web, answer.stderr
    assert (db, web) == (whole_db, whole_web)
    assert (db["password"], db["winner"], web["winner"]) == ("only-db1", "late", "all")
