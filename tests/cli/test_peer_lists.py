"""A list of all other nodes is the same by a roster's shortcuts as by Jinja's own way."""

import json
import random

import pytest

from formup._expressions import rosters
from formup._expressions.views import NodeVariable

NODES = "roles.web.nodes"
LEAVING_OUT = (
    *("", " | reject('eq', node)", " | select('ne', node.name)", " | reject('equalto', 'web2')"),
    *(" | rejectattr('name', '==', node.name)", " | selectattr('address', '!=', node.address)"),
)
ENDINGS = (
    *(" | join(',')", " | join(' ', attribute='address')", " | map(attribute='name') | join"),
    " | map(attribute='address') | reject('eq', node.address) | join(d=params.port)",
    " | map(attribute='address') | map('regex_replace', '$', ':' ~ params.port) | join(',')",
)
TESTS = ("n != node", "node.name != n.name", "n.address != node.address", "n != primary")
PIECES = (
    *("{{ n }}", "{{ n.name }}=", "{{ n['address'] }}:{{ params.port }}", " \n", "{{ node }}>"),
    *("{{ ',' if not loop.last }}", "{% if not loop.first %};{% endif %}", "{{ params.word }}"),
)
# No shortcut is for these, or only for a part.
OTHERS = (
    *(f"{{{{ {NODES}{rest} }}}}" for rest in (" | reject('eq', 1) | join", " | length", "[3]")),
    f"{{{{ {NODES} | reject('lt', node) | map(attribute='data.rack') | join }}}}",
    f"{{{{ {NODES} | reject('eq', node) | map(attribute='name') | list }}}}",
    f"{{{{ {NODES} | map(attribute='nothing', default='x') | join }}}}",
    f"{{% set once = {NODES} | reject('eq', node) %}}{{{{ once | join }}}}/{{{{ once | join }}}}",
    f"{{% set rest = {NODES} | reject('eq', node) %}}{{{{ rest | first }}}}/{{{{ rest | join }}}}",
    f"{{% for n in {NODES} if n != node %}}{{{{ loop.index }}}}{{% endfor %}}",
    f"{{% for n in {NODES} if n != 5 %}}{{{{ n }}}}{{% endfor %}}",
    f"{{% for n in {NODES} if n != node %}}{{% if n != primary %}}{{{{ n }}}}{{% endif %}}{{% endfor %}}",  # noqa: E501
    "{% for n in [] if n != params.missing | default %}{{ n.name }}{% endfor %}",
    "{% for n in ['a', 'b'] %}{% for m in nodes('web*') %}{{ n }}{{ m }}{% endfor %}{% endfor %}",
)


def loop(chance):
    def pieces():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 4)))

    head, test = f"for n in {NODES}{chance.choice(LEAVING_OUT)}", chance.choice(TESTS)
    return chance.choice(
        [
            f"{{% {head} %}}{pieces()}{{% endfor %}}",
            f"{{% {head} if {test} %}}{pieces()}{{% endfor %}}",
            f"{{% {head} %}}{pieces()}{{% if {test} %}}{pieces()}{{% endif %}}{pieces()}{{% endfor %}}",  # noqa: E501
        ]
    )


def write(project, texts, count):
    # Two nodes share each address.
    nodes = {
        f"web{n}": {"address": f"192.0.2.{n // 2}", "ssh": {"port": n}, "data": {"rack": n % 3}}
        for n in range(1, count + 1)
    }
    cluster = {
        "params": {"port": "80", "word": {"default": "sesame-123", "secret": True}},
        "nodes": nodes,
        "roles": {"web": {"nodes": list(nodes)}},
        "tasks": {"t": {"files": {f"f{n}": {"content": text} for n, text in enumerate(texts)}}},
    }
    (project.path / "formup.yaml").write_text(json.dumps(cluster))


def usual_texts():
    chance = random.Random(1)
    chains = [f"{{{{ {NODES}{start}{end} }}}}" for start in LEAVING_OUT for end in ENDINGS]
    return chains + [loop(chance) for _ in range(60)]


@pytest.mark.parametrize("node", ["web1", "web2", "web4", "web6"])
def test_a_shortcut_gives_what_jinja_does(project, monkeypatch, node):
    write(project, [*usual_texts(), *OTHERS], 6)
    usual = project.json("show", "t", node)
    assert len(set(usual[0]["parts"].values())) > 60
    monkeypatch.setattr(rosters, "SHORTEST", 1)
    assert project.json("show", "t", node) == usual


def test_twice_the_nodes_are_looked_at_twice_as_often(project, monkeypatch):
    looks = []
    for method in ("__getitem__", "__str__", "__eq__"):
        usual = getattr(NodeVariable, method)
        monkeypatch.setattr(NodeVariable, method, lambda *a, f=usual: looks.append(1) or f(*a))
    # One that prints `node` in each round has nothing in common with the other nodes' texts.
    texts = [text for text in usual_texts() if "{{ node }}" not in text][::6]
    counts = []
    for count in (40, 80):
        write(project, texts, count)
        project.run("check")
        counts.append(len(looks))
        looks.clear()
    assert counts[1] < 2.2 * counts[0]
