from tests.support.tools import SPIED, TRICKY, program, spy_on


def test_states_get_pillar_and_tell_what_they_changed(project, equipped):
    fleet = equipped(1)
    calls = spy_on(fleet, "node1", program("salt", "salt-call"))
    project.write("base: {'roles:app': [{match: grain}, app]}", "salt/top.sls")
    project.write(
        """
        include: [.risky]
        text:
          file.managed: [{name: /srv/text}, {contents_pillar: text}, {contents_newline: false}]
        /srv/page:
          file.managed: [{source: "salt://app/page"}, {template: jinja}]
        {{ pillar['formup_outputs'] }}/id:
          file.managed: [{contents: {{ grains['id'] }} }]
        colour: {grains.present: [{value: {{ grains['shade'] }} }]}
        also_risky: test.fail_without_changes
        """,
        "salt/app/init.sls",
    )
    project.write("risky: test.fail_without_changes", "salt/app/risky.sls")
    project.write(
        "{{ pillar.app.zone }} {{ pillar.app.port }} {{ pillar.app.kept }}", "salt/app/page"
    )
    project.write("base: {'*': [app]}", "pillar/top.sls")
    project.write("app: {zone: none, kept: tree}", "pillar/app.sls")
    project.tasks(
        f"""
        write:
          {SPIED}
          salt:
            pillar: pillar
            exclude: [app.risky, {{id: also_risky}}]
            config: {{grains: {{shade: dark}}}}
          inputs: {{text: "{{{{ params.text }}}}", app: {{port: 80}}}}
          outputs: [id]
        """,
        fleet.head + "nodes: {node1: {data: {app: {zone: a, port: 1}}}}\n"
        "params: {text: {secret: true}}\noutputs: {id: '{{ tasks.write.primary.id }}'}",
    )
    given = ["-P", f"text={TRICKY}"]
    assert project.changed(*given) == {"write": True}
    assert fleet.file("node1", "srv/text").read_text() == TRICKY
    assert fleet.file("node1", "srv/page").read_text() == "a 80 tree"
    assert project.json("outputs") == {"id": "node1"}
    assert project.changed(*given, "--force", "write") == {"write": False}
    assert project.drift() == {}
    fleet.file("node1", "srv/text").write_text("edited")
    assert project.drift() == {"write": "would change 'text' (file.managed)"}
    assert fleet.file("node1", "srv/text").read_text() == "edited"
    assert "6 * 7" not in calls.read_text()
    assert fleet.sh("node1", "grep -rlF '6 * 7' /root || true") == ""


def test_failures_are_named(project, equipped):
    fleet = equipped(1)
    project.write("fine: test.nop\nhatch: {cmd.run: [{name: exit 3}]}", "salt/broken.sls")
    project.tasks("broken: {salt: broken}", fleet.head)
    assert "salt-call is not on node1; install salt-minion" in project.apply(status=1).stderr
    fleet.sh("node1", f"mkdir -p ~/.local/bin; ln -s {program('salt', 'salt-call')} ~/.local/bin")
    assert "Salt state 'hatch' (cmd.run) failed" in project.apply(status=1).stderr
    project.write("{{ {}[pillar.password] }}", "salt/broken.sls")
    project.write("base: {'*': [a]}", "pillar/top.sls")
    project.write("password: correct-horse", "pillar/a.sls")
    project.edit("salt: broken", "salt: {states: [broken], pillar: pillar}")
    message = project.apply(status=1).stderr
    assert "Salt ran no state, and answered: Rendering SLS 'base:broken' failed" in message
    assert "has no attribute '***'" in message
    assert fleet.sh("node1", "grep -rl correct-horse /root/.formup || true") == ""

    liar = """#!/bin/sh
    while [ "$1" != --out-file ]; do shift; done; echo '{"local": false}' > "$2"
    """
    fleet.file("node1", "root/.local/bin/salt-call").unlink()
    fleet.file("node1", "root/.local/bin/salt-call").write_text(liar)
    fleet.file("node1", "root/.local/bin/salt-call").chmod(0o755)
    assert "Salt ran no state, and answered: False" in project.apply(status=1).stderr


def test_the_node_stops_what_only_it_can_see_before_anything_acts(project, equipped):
    fleet = equipped(1, "salt")
    project.write(
        """
        /srv/first: file.touch
        {% if pillar.step == 'orchestrate' %}
        quiet: test.nop
        everywhere: {salt.state: [{tgt: '*'}, {sls: [a]}, {onchanges: [quiet]}]}
        {% elif pillar.step == 'mine' %}
        /srv/hosts: {file.managed: [{source: "salt://hosts"}, {template: jinja}]}
        {% endif %}
        """,
        "salt/a.sls",
    )
    project.write("{{ salt['mine.get']('*', 'ip') }}", "salt/hosts")
    project.write("base: {'G@kernel:Linux': [a]}", "pillar/top.sls")
    project.write("password: of-the-node", "pillar/a.sls")
    task = "it: {salt: {states: [a], pillar: pillar}, inputs: {step: %s}}"
    for step, words in (("orchestrate", "salt.state needs a"), ("mine", "mine.get needs a")):
        project.tasks(task % step, fleet.head)
        assert words in project.apply(status=1).stderr
    assert not fleet.file("node1", "srv/first").exists()

    project.write("base: {'G@os:Plan9': [a]}", "pillar/top.sls")
    (project.path / "salt/hosts").unlink()
    project.write("/srv/first: file.touch", "salt/a.sls")
    project.tasks(task % "none", fleet.head + "nodes: {node1: {facts: {os: Plan9}}}")
    assert "for the os 'Plan9', and Salt finds another" in project.apply(status=1).stderr
    assert not fleet.file("node1", "srv/first").exists()
    assert fleet.sh("node1", "grep -rl of-the-node /root/.formup || true") == ""
    project.run("destroy", "--yes")
    assert fleet.sh("node1", "grep -rl /srv/first /root/.formup || true") == ""
