"""`for_each`: every item is a task of its own."""

import pytest

HEAD = """
    name: test
    params: {names: [nova, glance], token: {generate: 16}}
    roles: {app: {nodes: {local: 1}}}
"""


def test_items_come_and_go_by_their_keys(project):
    project.tasks(
        """
        dbs:
          for_each: "{{ params.names }}"
          inputs: {name: "{{ each.value }}"}
          run: echo "make $name" >> RECORD; echo "id-$name" > "$FORMUP_OUTPUTS/id"
          outputs: [id]
          teardown: echo "drop $name" >> RECORD
        users:
          for_each: "{{ params.names }}"
          inputs: {id: "{{ tasks['dbs/' ~ each.key].primary.id }}"}
          run: echo "user $id" >> RECORD
        restart: {watch: dbs, needs: users, run: echo restart >> RECORD}
        """,
        HEAD,
    )
    project.apply()
    made = ["make nova", "make glance", "user id-nova", "user id-glance", "restart"]
    assert project.take_record() == made
    project.apply("-P", "names=[cinder, glance, nova]")
    assert project.take_record() == ["make cinder", "user id-cinder", "restart"]
    assert len(project.plan("--force", "users")) == 3
    assert ("users/nova", "app1") not in project.plan("--force", "dbs", "--task", "dbs")
    for words in (("why", "dbs"), ("show", "dbs", "app1"), ("logs", "dbs"), ("graph",)):
        assert "dbs/glance" in project.run(*words).stdout

    project.apply("-P", "names=[]", status=2)
    refused = project.apply("-P", "names=[glance, nova]", status=2)
    assert "dbs/cinder would be torn down" in refused.stderr
    assert project.record() == []
    project.apply("-P", "names=[]", "--remove", "dbs")
    assert {"drop cinder", "drop glance", "drop nova"} <= set(project.take_record())


def test_once_holds_for_each_item_through_moves(project):
    def write(name, keys):
        project.tasks(f"{name}: {{once: true, run: echo ran >> RECORD, {keys}}}", HEAD)

    write("nova", "")
    project.apply()
    write("init", "for_each: [nova]")
    project.apply()
    assert project.take_record() == ["ran"]

    # The work is the same, and still this is another item.
    write("init", "for_each: [glance]")
    assert "renamed" not in project.apply(status=2).stderr
    project.apply("--remove", "init/nova")
    assert project.take_record() == ["ran"]

    write("setup", "for_each: [glance]")
    assert "give it 'was: init'" in project.apply(status=2).stderr
    write("setup", "for_each: [glance], was: init")
    project.apply()
    write("setup", "for_each: {image: 1}, was: \"{{ 'setup/glance' }}\", protect: true")
    project.apply()
    assert project.take_record() == []
    write("setup", "for_each: [], protect: true")
    assert "setup/image is protected" in project.apply("--remove", "*", status=2).stderr


def test_items_differ_by_node_and_share_one_rollout(project):
    project.tasks(
        """
        disks:
          role: app
          for_each: "{{ node.data.disks }}"
          rollout: {window: 1}
          inputs: {disk: "{{ each.key }}"}
          tasks:
            parts:
              for_each: "{{ range(each.value) | list }}"
              inputs: {part: "{{ each.key }}"}
              run: echo "$FORMUP_NODE $disk$part" >> RECORD
            note: {files: {"{{ each.key }}": {content: "{{ each.value }}"}}}
            mark: {for_each: [x], run: touch "$disk.x"}
        """,
        """
        name: test
        roles: {app: {nodes: {local: 2}}, other: {nodes: {local: 1}}}
        nodes:
          app1: {data: {disks: {sda: 1, sdb: 1}}}
          app2: {data: {disks: {sda: 2}}}
        """,
    )
    project.apply()
    one, two = ["app1 sda0", "app1 sdb0"], ["app2 sda0", "app2 sda1"]
    assert project.take_record() in (one + two, two + one)
    assert (project.work("app2") / "sda").read_text() == "2"
    assert not (project.work("app2") / "sdb.x").exists()
    assert "only on app1" in project.run("why", "disks/sdb", "app2").stdout
    project.edit("{disks: {sda: 2}}", "{}")
    assert "on app2" in project.run("check", status=2).stderr


def test_values_may_be_secret_and_stay_so(project):
    project.tasks(
        """
        users:
          for_each: "{{ {'nova': {'login': params.token}, 'guest': {'login': 'open'}} }}"
          inputs: {login: "{{ each.value.login }}"}
          run: echo "$login" | tee -a RECORD
        """,
        HEAD,
    )
    project.apply()
    token, _ = project.take_record()
    shown = project.run("logs", "users").stdout + project.run("show", "users", "app1").stdout
    assert (len(token), token in shown, "open" in shown) == (16, False, True)
    assert token.encode() not in project.stored()
    assert project.plan() == {}


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("[a, b, a]", "has the item 'a' twice"),
        ("[1, '1']", "has the item '1' twice"),
        ("[{a: 1}]", "need names"),
        ("['']", "cannot have the key"),
        ("", "gives nothing"),
        ("params.names", "gives 'params.names'"),
        ("['{{ params.token }}']", "would tell a secret"),
        ("'{{ {params.token | hash: 1} }}'", "would tell a secret"),
        ("'{{ [node.facts.os] }}'", "must be known beforehand"),
        ("'{{ [tasks.other.primary.x] }}'", "must be known beforehand"),
        ("'{{ [roles.app.primary.name] }}'", "cannot depend on a primary"),
        ("'{{ params.nmaes }}'", "did you mean 'names'"),
    ],
)
def test_what_cannot_name_items_is_refused(project, items, message):
    project.tasks(
        f"other: {{run: x, outputs: [x]}}\nt:\n  for_each: {items}\n  run: x\n"
        "u: {needs: t/a, run: x}",
        HEAD.replace("local: 1", "local: 2"),
    )
    errors = project.run("check", status=2).stderr
    assert message in errors
    assert errors.count("error:") == 1


def test_a_loop_waits_for_all_of_a_later_one_and_is_undone_before_it(project):
    project.tasks(
        """
        users:
          role: a
          for_each: [1, 2]
          needs: dbs
          run: echo user >> RECORD
          teardown: echo no user >> RECORD
        dbs:
          role: b
          for_each: "{{ range(10) | list }}"
          needs: nothing
          run: echo db >> RECORD
          teardown: echo no db >> RECORD
        nothing: {for_each: [], needs: server, run: x}
        server: {role: c, run: echo server >> RECORD}
        """,
        "name: test\nroles:\n" + "".join(f"  {role}: {{nodes: {{local: 1}}}}\n" for role in "abc"),
    )
    project.apply()
    assert project.take_record() == ["server", *["db"] * 10, "user", "user"]
    project.edit("needs: nothing", "needs: users")
    assert "cycle" in project.run("check", status=2).stderr
    project.edit("needs: users", "needs: nothing")
    project.edit("range(10)", "range(10, 20)")
    project.apply("--remove", "dbs")
    assert project.take_record() == [*["no db"] * 10, *["db"] * 10]
    project.run("destroy", "--yes")
    assert project.take_record() == ["no user", "no user", *["no db"] * 10]


def test_an_item_is_not_taken_for_one_whose_key_starts_alike(project):
    project.tasks(
        "sites: {for_each: [a.com, a.com.au, a.com/b, other], run: 'true', teardown: exit 1}", HEAD
    )
    project.apply()
    assert list(project.plan("--force", "sites/a.com")) == [("sites/a.com", "app1")]
    project.edit("a.com, a.com.au, a.com/b, ", "")
    assert "sites/a.com.au" in project.apply("--remove", "sites/a.com", status=2).stderr

    # A teardown that fails is mended in the loop, though its item has left.
    project.apply("--remove", "sites", status=1)
    project.edit("exit 1", "exit 0")
    project.apply("--remove", "sites")
    assert list(project.status()) == [("sites/other", "app1")]


def test_the_machines_of_a_provider_have_the_items_of_their_role(project):
    project.write(
        """
        aws: {region: us-east-1}
        roles:
          web:
            nodes: {aws: {count: 2, image: ami-12345678, instance_type: t3.small}}
            data: {ports: [80, 443]}
        tasks:
          open: {for_each: "{{ node.data.ports }}", run: x}
          last: {needs: open/443, run: x}
        """
    )
    project.run("check")
    project.edit("open/443", "open/444")
    assert "did you mean 'open/443'?" in project.run("check", status=2).stderr
