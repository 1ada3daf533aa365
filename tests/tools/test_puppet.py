import json

from tests.support.tools import SPIED, TRICKY, spy_on


def test_a_manifest_gets_facts_and_modules_and_tells_what_it_changed(project, equipped):
    fleet = equipped(1, "puppet")
    calls = spy_on(fleet, "node1", "/usr/bin/puppet")
    project.write(
        """
        include note
        file { "${facts['formup_outputs']}/sum": content => String($facts['numbers'][1] + 1) }
        exec { '/bin/false': tag => 'risky' }
        """,
        "puppet/manifests/site.pp",
    )
    project.write(
        "class note { file { '/srv/text': content => $facts['text'] } }",
        "puppet/modules/note/manifests/init.pp",
    )
    project.tasks(
        f"""
        write:
          {SPIED}
          puppet: {{manifest: puppet/manifests/site.pp, skip_tags: risky}}
          inputs: {{text: "{{{{ params.text }}}}", numbers: [1, 2]}}
          outputs: [sum]
        """,
        fleet.head
        + "params: {text: {secret: true}}\noutputs: {sum: '{{ tasks.write.primary.sum }}'}",
    )
    given = ["-P", f"text={TRICKY}"]
    assert project.changed(*given) == {"write": True}
    assert fleet.file("node1", "srv/text").read_text() == TRICKY
    assert project.json("outputs") == {"sum": "3"}
    assert project.changed(*given, "--force", "write") == {"write": False}
    assert project.drift() == {}
    fleet.file("node1", "srv/text").write_text("edited")
    assert project.drift() == {"write": "would change Note/File[/srv/text]"}
    assert fleet.file("node1", "srv/text").read_text() == "edited"
    assert "6 * 7" not in calls.read_text()
    project.edit("class", "# edited\nclass", "puppet/modules/note/manifests/init.pp")
    assert project.plan(*given) == {("write", "node1"): "update"}


def test_hiera_data_comes_first_and_makes_puppet_run_again(project, equipped):
    fleet = equipped(1, "puppet")
    project.write(
        """
        version: 5
        defaults: {datadir: hieradata, data_hash: yaml_data}
        hierarchy:
          - {name: Node, path: "nodes/%{facts.formup_node}.yaml"}
          - {name: Common, path: common.yaml}
        """,
        "hiera.yaml",
    )
    project.write("a: common\nb: common\nc: common\nd: common\n", "hieradata/common.yaml")
    project.write("b: node\nc: node\nd: node\n", "hieradata/nodes/node1.yaml")
    project.tasks(
        """
        apply:
          inputs: {d: "{{ params.text }}"}
          puppet:
            inputs_as: hiera
            code: |
              $values = ['a', 'b', 'c', 'd', 'e'].map |$key| { lookup($key) }
              file { '/srv/values': content => $values.join("\\n") }
        kept: {hiera: hiera.yaml}
        cluster:
          hiera:
            data:
              all_nodes: {c: "{{ params.text }}", e: "%{lookup('a')}!"}
          outputs: [config]
        """,
        fleet.head + "params: {text: ''}\noutputs: {config: '{{ tasks.cluster.primary.config }}'}",
    )
    given = ["-P", f"text={TRICKY}"]
    assert list(project.changed(*given)) == ["kept", "cluster", "apply"]
    values = fleet.file("node1", "srv/values")
    assert values.read_text().split("\n") == ["common", "node", TRICKY, TRICKY, "common!"]
    config = json.loads(fleet.file("node1", project.json("outputs")["config"]).read_text())
    assert [level["path"] for level in config["hierarchy"]] == ["all_nodes.json"]

    (project.path / "hieradata/nodes/node1.yaml").unlink()
    assert project.changed(*given) == {"kept": True, "apply": True}
    assert values.read_text().split("\n")[1] == "common"
    assert project.changed(*given, "--force", "kept") == {"kept": False}
    project.run("destroy", "--yes")
    assert fleet.sh("node1", "find /root/.formup -path '*/hiera/*'") == ""


def test_failures_are_named(project, equipped):
    fleet = equipped(1, "puppet")
    for code, message in (
        ("file { '/srv/ok': content => '' } exec { '/bin/false': }", "Exec[/bin/false]"),
        ("file { 'a", "Puppet: Could not parse"),
    ):
        project.tasks(f'broken: {{puppet: {{code: "{code}"}}}}', fleet.head)
        project.apply(status=1)
        assert message in project.status()["broken", "node1"]["message"]
    project.tasks("broken: {puppet: {code: '1'}, env: {PATH: /nowhere}}", fleet.head)
    assert "puppet is not on node1; install puppet-agent" in project.apply(status=1).stderr


def test_the_node_stops_what_only_it_can_see_before_anything_acts(project, equipped):
    fleet = equipped(1, "puppet")
    code = "file { '/srv/first': content => lookup('a', String, first, '') }\n"
    project.write(code + "if $facts['formup_node'] { @@notify { 'a': } }", "site.pp")
    project.tasks("apply: {puppet: site.pp}", fleet.head)
    assert "at site.pp:2 needs PuppetDB" in project.apply(status=1).stderr

    project.write(code, "site.pp")
    project.write("a: b", "data/Linux.yaml")
    data = "data: {hiera: {source: data, hierarchy: ['%{kernel}']}, inputs: {kernel: SunOS}}"
    project.tasks(data + "\napply: {puppet: site.pp}", fleet.head)
    assert "Hiera wants Linux.yaml" in project.apply(status=1).stderr
    assert not fleet.file("node1", "srv/first").exists()
