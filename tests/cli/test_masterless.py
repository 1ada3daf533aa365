"""What needs a Salt master or PuppetDB is refused at its line, if the task is sure to reach it."""

import re

from tests.support.project import LOCAL

# Each line that is to be refused says so.
SALT = {
    "top.sls": "base: {'app*': [app], 'db*': [unused], 'G@rack:a': [unused]}",
    "unused.sls": "a: {salt.state: [{tgt: '*'}]}",
    "left-out.sls": "a: {salt.state: [{tgt: '*'}]}",
    "app/init.sls": """
        {% from 'app/map.jinja' import peers %}
        include: [.more, left-out]
        a:
          salt.state:  # refused
            - tgt: {{ peers }}
        b:
          salt:  # refused
            - function
        c: salt.runner  # refused
        d:
          module.run:  # refused
            - mine.send: [x]
        skipped: {salt.state: []}
        {% if grains.rack %}
        e: {salt.state: [{tgt: "{{ salt['mine.get']('*', 'x') }}"}]}
        {% endif %}
        # f: {salt.state: []}
        /etc/notes:
          file.managed:
            - contents: |
                salt.state:
        /etc/hosts: {file.managed: [{source: "salt://app/hosts"}, {template: jinja}]}
        /etc/plain: {file.managed: [{source: "salt://app/plain"}]}
        """,
    "app/more.sls": "g:\n  event.send: []  # refused",
    "app/map.jinja": "\n{% set peers = salt.publish.publish('*', 'x') %}{# refused #}",
    "app/hosts": "{% for n in salt['mine.get']('*', 'ip') %}{# refused #}\n{% endfor %}",
    "app/plain": "{{ salt['mine.get']('*', 'ip') }}",
}
PUPPET = {
    "site.pp": """
        # @@host { 'a': }
        $text = @("END")
          @@host { it's
          | END
        $quoted = "@@ ${text['a']} <<| |>>"
        if $text =~ /['#{]/ { @@host { 'b': } include unused } else { Host <<| |>> }
        node 'db1' { include unused }
        class idle ($a = {}) { @@host { 'c': } }
        Host <| |>
        Host <<| tag == 'x' |>>  # refused
        include web, '::web::more'
        """,
    "modules/unused/manifests/init.pp": "class unused { @@host { 'd': } }",
    "modules/web/manifests/init.pp": """
        class web ($a = {'b' => 1}) {
          [].each |$x| { @@host { $x: } }
          web::member { 'one': require => Class['unused'] }
        }
        """,
    "modules/web/manifests/member.pp": "define web::member {\n@@host { 'e': }  # refused\n}",
    "modules/web/manifests/more.pp": "class web::more {\n$a = puppetdb_query('x')  # refused\n}",
}


def refused_and_marked(project, files, folder=""):
    marked = set()
    for name, text in files.items():
        project.write(text, folder + name)
        lines = enumerate((project.path / folder / name).read_text().split("\n"), 1)
        marked |= {f"{folder}{name}:{number}" for number, line in lines if "# refused" in line}
    shown = project.run("check", status=2).stderr
    return sorted(re.findall(r"(?m)^(\S+): error", shown)), sorted(marked)


def test_states_that_need_a_master(project):
    project.tasks("it: {salt: {exclude: [left-out, {id: skipped}]}}")
    refused, marked = refused_and_marked(project, SALT, "salt/")
    assert refused == marked


def test_the_mine_in_a_pillar(project):
    project.write("", "salt/top.sls")
    project.tasks("it: {salt: {pillar: pillar}}")
    files = {
        "top.sls": "base: {'*': [a]}",
        "a.sls": "a: 1\nb: {{ salt.saltutil.runner('mine.get') }} # refused",
    }
    refused, marked = refused_and_marked(project, files, "pillar/")
    assert refused == marked


def test_code_that_needs_puppetdb(project):
    project.tasks("it: {puppet: site.pp}")
    refused, marked = refused_and_marked(project, PUPPET)
    assert refused == marked
    project.tasks("it: {puppet: {manifest: site.pp, puppetdb: true}}")
    project.run("check")
    inline = (
        "tasks:\n  it:\n    puppet:\n      code: |\n        $a = 1\n        @@host { a: } # refused"
    )
    refused, marked = refused_and_marked(project, {"formup.yaml": LOCAL + inline})
    assert refused == marked
