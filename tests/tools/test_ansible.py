import subprocess

import pytest

from tests.support.stored import activity, planned, restore
from tests.support.tools import SPIED, TRICKY, program, spy_on


def test_a_task_list_gets_values_as_they_are_and_tells_what_it_changed(project, equipped):
    fleet = equipped(1)
    calls = spy_on(fleet, "node1", program("ansible", "ansible-playbook"))
    project.tasks(
        f"""
        write:
          {SPIED}
          inputs: {{text: "{{{{ params.text }}}}", more: {{list: [1, "2", null], "no": no}}}}
          outputs: [more, filed]
          ansible:
            gather_facts: false
            skip_tags: [never_here]
            tasks:
              - name: Write it
                copy: {{content: "{{{{ text }}}}", dest: /srv/text, mode: 0640}}
              - copy:
                  content: "{{{{ inventory_hostname }}}}"
                  dest: "{{{{ formup_outputs }}}}/filed"
              - set_stats: {{data: {{more: "{{{{ more }}}}"}}}}
              - {{fail: {{}}, tags: never_here}}
        follow: {{run: echo followed >> RECORD, watch: [write]}}
        """,
        fleet.head + "params: {text: {secret: true}}\n"
        "outputs: {more: '{{ tasks.write.primary.more | fromjson }}',"
        " filed: '{{ tasks.write.primary.filed }}'}",
    )
    given = ["-P", f"text={TRICKY}"]
    assert project.changed(*given) == {"write": True, "follow": True}
    assert fleet.file("node1", "srv/text").read_text() == TRICKY
    assert fleet.file("node1", "srv/text").stat().st_mode & 0o777 == 0o640
    more = {"list": [1, "2", None], "no": "no"}
    assert project.json("outputs") == {"more": more, "filed": "node1"}
    assert project.changed(*given, "--force", "write") == {"write": False}
    assert project.drift() == {}

    fleet.file("node1", "srv/text").write_text("edited")
    assert project.drift() == {"write": "would change 'Write it'"}
    assert fleet.file("node1", "srv/text").read_text() == "edited"
    assert project.changed(*given, "--repair") == {"write": True, "follow": True}
    assert "6 * 7" not in calls.read_text()
    assert fleet.sh("node1", "grep -rlF '6 * 7' /root || true") == ""


def test_a_playbook_runs_as_it_is_kept(project, equipped):
    fleet = equipped(2, "ansible")
    project.write("sesame", ".vault")
    sealing = ["encrypt_string", "--name=sealed", "opened", "--vault-password-file=.vault"]
    vault = subprocess.run(
        [program("ansible", "ansible-vault"), *sealing],
        cwd=project.path,
        capture_output=True,
        stdin=subprocess.DEVNULL,
        text=True,
        check=True,
    )
    project.write("whole: file", "group_vars/web/vault.yml")
    sealing = ["encrypt", "group_vars/web/vault.yml", "--vault-password-file=.vault"]
    subprocess.run(
        [vault.args[0], *sealing],
        cwd=project.path,
        capture_output=True,
        stdin=subprocess.DEVNULL,
        check=True,
    )
    files = {
        "hosts": "[web]\nnode1 colour=red\n[db]\nnode2 colour=blue\n[all:vars]\nrank=low\n",
        "plays/group_vars/web.yml": "rank: high\n",
        "plays/credentials/db": "kept",
        "plays/extra/a.conf": "",
        "plays/b.conf": "",
        "group_vars/all.yml": f"url: 'http://{{{{ inventory_hostname }}}}'\n"
        f"raw: !unsafe '{{{{ kept }}}}'\n{vault.stdout}",
        "ansible.cfg": "[defaults]\nroles_path = galaxy\nvault_password_file = .vault\n",
        "plays/host_vars/node2.yml": "private: only for node2\n",
        "plays/site.yml": "- import_playbook: web.yml\n- {hosts: db, roles: [base]}",
        "plays/web.yml": """
            - hosts: web
              gather_facts: no
              vars_files: [port.yml]
              roles: [{role: web}]
              tasks: [{include_tasks: "{{ colour }}.yml"}]
            """,
        "plays/vars/port.yml": "port: 80\n",
        "plays/red.yml": """
            - template: src=page.j2 dest=/srv/page
            - {copy: {src: "{{ item }}", dest: /srv/}, loop: [b.conf]}
            - assert:
                that:
                  - rank == 'high' and whole == 'file'
                  - lookup('password', 'credentials/db length=9') == 'kept'
                  - query('fileglob', playbook_dir + '/extra/*.conf') | length == 1
            """,
        "plays/templates/page.j2": "{{ url }}:{{ port }} {{ raw }} {% include 'part.j2' %}\n",
        "plays/templates/part.j2": "{{ sealed }} {{ groups['db'] | join }}",
        "plays/templates/unused.j2": "",
        "plays/roles/web/meta/main.yml": "dependencies: [base]\n",
        "galaxy/base/tasks/main.yml": "- copy: {src: motd, dest: /srv/motd}\n",
        "galaxy/base/files/motd": "welcome\n",
        "galaxy/unused/tasks/main.yml": "",
    }
    for name, text in files.items():
        project.write(text, name)
    project.tasks(
        """
        site:
          ansible: {playbook: plays/site.yml, vault_password: '{{ params.vault }}', together: false}
        """,
        "name: test\nparams: {vault: {secret: true, file: .vault}}",
    )
    nodes = ["--nodes", "hosts"]
    assert "'sealed' is vault-encrypted" in project.apply(*nodes).stderr
    page = "http://node1:80 {{ kept }} opened node2\n"
    assert fleet.file("node1", "srv/page").read_text() == page
    assert [fleet.file(node, "srv/motd").read_text() for node in fleet.hosts] == ["welcome\n"] * 2
    assert not fleet.file("node2", "srv/page").exists()
    assert fleet.sh("node1", "grep -rl 'only for' /root || true") == ""

    for name in files:
        project.write(f"{(project.path / name).read_text()}\n# edited\n", name)
        is_shipped = not (
            "unused" in name or name in ("hosts", "group_vars/all.yml", "ansible.cfg")
        )
        assert bool(project.plan(*nodes)) == is_shipped, name
        project.write(files[name], name)


def test_failures_are_named(project, equipped):
    fleet = equipped(1)
    project.write("- {hosts: elsewhere, tasks: [{ping: }]}", "other.yml")
    project.tasks(
        """
        broken:
          ansible:
            gather_facts: false
            tasks:
              - {name: Shrug it off, command: "false", ignore_errors: true}
              - {name: Open the hatch, fail: {msg: it is stuck}}
        """,
        fleet.head,
    )
    assert (
        "ansible-playbook is not on node1; install ansible-core" in project.apply(status=1).stderr
    )
    fleet.sh(
        "node1",
        f"mkdir -p ~/.local/bin; ln -s {program('ansible', 'ansible-playbook')} ~/.local/bin",
    )
    assert "Ansible task 'Open the hatch' failed: it is stuck" in project.apply(status=1).stderr
    project.tasks(
        "broken: {ansible: {tasks: [{ping: }], tags: typo, gather_facts: no}}", fleet.head
    )
    assert "no task has one of its tags" in project.apply().stderr
    project.tasks("broken: {ansible: other.yml}", fleet.head)
    assert "no play is for this node" in project.apply(status=1).stderr
    project.tasks("broken: {ansible: [{no_such_module: {}}]}", fleet.head)
    assert "no_such_module" in project.apply(status=1).stderr


def test_a_node_runs_commands_as_a_login_would_or_refuses(project, equipped):
    fleet = equipped(1)
    fleet.add_user("node1", "deploy")
    fleet.sh("node1", "echo 'deploy ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deploy")
    ansible = program("ansible", "ansible-playbook")
    python = ansible.with_name("python3")
    project.write(f"[defaults]\ninterpreter_python = {python}\n", "ansible.cfg")
    play = """
        - hosts: all
          gather_facts: false
          remote_user: deploy
          tasks:
            - {raw: groupadd -f late && usermod -aG late deploy, become: true}
            - meta: reset_connection
            - shell: echo "$(id -un) in $PWD$ANSIBLE_CONFIG by $(ps -o args= $PPID)" > said
        """
    project.tasks(
        f"site: {{ansible: site.yml, env: {{PATH: '{ansible.parent}:/usr/sbin:/usr/bin'}}}}",
        "name: test\nroles: {app: {nodes: [node1], ssh: {user: deploy}}}",
    )
    project.write(play, "site.yml")
    assert "site.yml:7: 'reset_connection' has made no new" in project.apply(status=1).stderr
    project.apply()
    said = fleet.file("node1", "srv/deploy/said").read_text()
    assert said.startswith(f"deploy in /srv/deploy by {python}")
    project.edit("remote_user: deploy", "remote_user: root", "site.yml")
    assert "not as the remote user 'root'" in project.apply(status=1).stderr


@pytest.mark.parametrize("together", ["false", "true"])
def test_a_new_node_runs_a_playbook_again_only_if_that_reads_the_others(project, together):
    reads = {
        "attribute": "{{ item.groups | default(0) }}",
        "groups": "{{ dict(groups) }}",
        "hostvars": "{{ hostvars }}",
    }
    for name, text in reads.items():
        project.write(f"- {{user: {{name: a, groups: '{text}'}}, tags: never}}", f"{name}.yml")
    path = f"{program('ansible', 'ansible-playbook').parent}:/usr/bin:/bin"
    project.tasks(
        "\n".join(
            f"{name}: {{role: app, env: {{PATH: '{path}'}}, ansible:"
            f" {{tasks: {name}.yml, gather_facts: false, together: {together}}}}}"
            for name in reads
        ),
        "name: test\nroles: {app: {nodes: {local: 1}}, more: {nodes: {local: 1}, data: {x: 1}}}",
    )
    project.apply()
    project.edit("x: 1", "x: 2")
    assert {task for task, _ in project.plan()} == {"hostvars"}
    project.edit("{local: 1}, data", "{local: 2}, data")
    assert {task for task, _ in project.plan()} == {"groups", "hostvars"}


def test_an_encrypted_file_may_read_the_groups(project):
    vault = program("ansible", "ansible-vault")
    project.write("sesame", ".vault")
    project.write("peers: '{{ groups.all | join }}'", "peers.yml")
    words = [vault, "encrypt", "peers.yml", "--vault-password-file=.vault"]
    subprocess.run(words, cwd=project.path, capture_output=True, input=b"", check=True)
    project.tasks(
        f"""
        site:
          only: primary
          env: {{PATH: "{vault.parent}:/usr/bin:/bin"}}
          ansible:
            vault_password: sesame
            gather_facts: false
            tasks: [{{include_vars: peers.yml}}, {{raw: "echo {{{{ peers }}}} > RECORD"}}]
        """
    )
    project.apply()
    assert project.record() == ["app1app2"]


@pytest.mark.state_file
def test_what_the_first_release_has_run_stays_done_until_it_is_edited(project):
    arguments = restore(project, "format-3/playbooks")
    assert "'together: false'" in project.run("plan", *arguments, status=2).stderr
    project.edit("migrate.yml}", "migrate.yml, together: false}")
    assert (planned(project, *arguments), activity(project, *arguments)) == (([], 7), [])
    assert project.plan() == {}
    project.edit("groups.db", "groups.production", "templates/peers.j2")
    assert {task for task, _ in project.plan()} == {"peers"}
    project.edit("http", "www", "inventory/group_vars/db.yml")
    assert len(project.plan()) == 7
