# `check` refuses these. A `play` starts on line 3, after its `hosts` and `gather_facts`.
run_once:
  at: site.yml:5
  says: "'run_once' would run on each node"
  play: |
    tasks:
      - raw: echo migrated >> {{ record }}
        run_once: yes
run_once on a block in a role's dependency:
  at: roles/base/tasks/main.yml:1
  says: "'only: primary'"
  files:
    roles/app/meta/main.yml: "dependencies: [{role: base}]"
    roles/base/tasks/main.yml: "- {run_once: true, block: [{raw: 'echo once >> {{ record }}'}]}"
  play: "roles: [app]"
run_once on a handler:
  at: site.yml:4
  says: run_once
  play: |
    tasks: [{raw: "true", changed_when: true, notify: tell}]
    handlers: [{name: tell, raw: "echo told >> {{ record }}", run_once: true}]
run_once in an include that a variable names:
  at: steps/migrate.yml:1
  says: run_once
  files: {steps/migrate.yml: "- {raw: 'echo once >> {{ record }}', run_once: true}"}
  play: |
    vars: {step: migrate}
    tasks: [{ansible.builtin.include_tasks: "steps/{{ step }}.yml"}]
serial:
  at: site.yml:3
  says: "'rollout'"
  play: |
    serial: [1, "100%"]
    tasks: [{raw: "echo {{ ansible_play_name }} >> {{ record }}"}]
throttle:
  at: site.yml:3
  says: "'throttle' would not keep"
  play: "tasks: [{raw: 'echo one >> {{ record }}', throttle: 1}]"
one fork:
  at: ansible.cfg:2
  says: "'forks' would not keep"
  files: {ansible.cfg: "[defaults]\nforks = 1\n"}
  play: "tasks: [{raw: 'echo one >> {{ record }}'}]"
order:
  at: site.yml:3
  says: "'order' would not decide"
  play: |
    order: sorted
    tasks: [{raw: "echo next >> {{ record }}"}]
any_errors_fatal:
  at: site.yml:3
  says: "'any_errors_fatal' would not stop the other nodes"
  fails: true
  play: |
    any_errors_fatal: true
    tasks:
      - {fail: {}, when: inventory_hostname == 'oslo'}
      - raw: echo went on >> {{ record }}
max_fail_percentage:
  at: site.yml:3
  says: max_fail_percentage
  play: |
    max_fail_percentage: 0
    tasks: [{raw: "echo ran >> {{ record }}"}]
end_play on a condition:
  at: site.yml:4
  says: "'meta: end_play'"
  play: |
    tasks:
      - {meta: end_play, when: inventory_hostname == 'oslo'}
      - raw: echo went on >> {{ record }}
delegate_to:
  at: site.yml:3
  says: "'delegate_to: web1'"
  play: "tasks: [{raw: 'echo drained >> {{ record }}', delegate_to: web1}]"
delegate_to a group's first:
  at: site.yml:3
  says: "'at'"
  play: "tasks: [{raw: 'echo joined >> {{ record }}', delegate_to: '{{ groups.db[0] }}'}]"
local_action:
  at: site.yml:3
  says: local_action
  play: "tasks: [{local_action: 'raw echo told >> {{ record }}'}]"
a play for localhost:
  at: site.yml:1
  says: a play for 'localhost'
  hosts: localhost
  play: "tasks: [{raw: 'echo once >> {{ log }}/localhost'}]"
plays for different hosts:
  at: site.yml:4
  says: the play at site.yml:1, so their order is lost
  play: "tasks: [{raw: 'echo up >> {{ record }}'}]"
  then: "- {hosts: web, gather_facts: false, tasks: [{raw: 'cat {{ log }}/oslo >> {{ record }}'}]}"
a play for the first host, and one for all:
  at: site.yml:4
  says: order is lost
  hosts: db[0]
  play: "tasks: [{raw: 'echo founded >> {{ record }}'}]"
  then: "- {hosts: db, gather_facts: false, tasks: [{raw: 'echo joined >> {{ record }}'}]}"
plays that are the only barrier:
  at: site.yml:5
  says: order is lost
  play: |
    strategy: free
    tasks: [{raw: "echo stopped >> {{ record }}"}]
  then: "- {hosts: db, gather_facts: false, tasks: [{raw: 'echo started >> {{ record }}'}]}"
a task for the first host, and one for the others:
  at: site.yml:5
  says: would not wait for the first one at site.yml:4
  play: |
    tasks:
      - {raw: "echo founded >> {{ record }}", when: "inventory_hostname == groups['db'][0]"}
      - {raw: "echo joined >> {{ record }}", when: "inventory_hostname != groups['db'][0]"}
play hosts in a template:
  at: templates/peers.j2:2
  says: "'ansible_play_hosts' would hold only"
  files: {templates/peers.j2: "peers:\n{% for host in ansible_play_hosts %}{{ host }} {% endfor %}"}
  play: "tasks: [{template: {src: peers.j2, dest: '{{ record }}'}}]"
play hosts in a variable of a variable:
  at: group_vars/db.yml:2
  says: "'ansible_play_hosts_all'"
  files: {group_vars/db.yml: "quorum: '{{ count | int // 2 + 1 }}'\ncount: '{{ ansible_play_hosts_all | length }}'"}
  play: "tasks: [{raw: 'echo {{ quorum }} >> {{ record }}'}]"
other hosts' facts:
  at: site.yml:5
  says: "'ansible_system' of other hosts"
  play: |
    tasks:
      - setup: {gather_subset: "!all,!min,platform"}
      - raw: echo {{ groups.db | map('extract', hostvars, 'ansible_system') | join }} >> {{ record }}
another host's result:
  at: site.yml:5
  says: "'token' of other hosts"
  play: |
    tasks:
      - {raw: "echo {{ inventory_hostname }}", register: token}
      - raw: echo {{ hostvars[groups.db[0]]['token'].stdout | trim }} >> {{ record }}
fetch:
  at: site.yml:3
  says: formup's own 'fetch'
  play: "tasks: [{ansible.builtin.fetch: {src: /etc/passwd, dest: fetched}}, {raw: 'echo >> {{ record }}'}]"
add_host:
  at: site.yml:3
  says: add_host
  play: "tasks: [{action: add_host name=late groups=db}, {raw: 'echo {{ groups.db }} >> {{ record }}'}]"
group_by:
  at: site.yml:3
  says: group_by
  play: "tasks: [{group_by: key=seen}, {raw: 'echo {{ groups.seen | sort }} >> {{ record }}'}]"
pause with a prompt:
  at: site.yml:3
  says: nobody can answer 'pause'
  play: "tasks: [{pause: {prompt: Go on}}, {raw: 'echo went on >> {{ record }}'}]"
vars_prompt:
  at: site.yml:3
  says: nobody can answer 'vars_prompt'
  play: |
    vars_prompt: [{name: release, default: "2"}]
    tasks: [{raw: "echo {{ release }} >> {{ record }}"}]
stats that are added up:
  at: site.yml:3
  says: aggregate
  play: "tasks: [{set_stats: {data: {count: 1}, aggregate: true}}, {raw: 'echo >> {{ record }}'}]"
a lookup of the environment:
  at: site.yml:3
  says: the lookup 'ansible.builtin.env'
  play: |
    tasks: [{raw: "echo x >> {{ record }}", when: "lookup('ansible.builtin.env', 'NOTHING') == ''"}]
a loop over a command's lines:
  at: site.yml:3
  says: the lookup 'lines'
  play: "tasks: [{raw: 'echo {{ item }} >> {{ record }}', with_lines: echo one}]"
a lookup in the inventory:
  at: host_vars/oslo.yml:1
  says: the lookup 'pipe'
  files: {host_vars/oslo.yml: "stamp: \"{{ lookup('pipe', 'echo now') }}\""}
  play: "tasks: [{raw: 'echo {{ stamp | default(0) }} >> {{ record }}'}]"
a password that has yet to be made:
  at: site.yml:3
  says: no password file 'credentials/db'
  play: |
    tasks: [{raw: "echo {{ lookup('password', 'credentials/db') | length }} >> {{ record }}"}]
a write into the project:
  at: site.yml:3
  says: "'report.txt' would be written to the node's copy"
  play: "tasks: [{raw: 'echo x > {{ playbook_dir }}/report.txt; echo >> {{ record }}'}]"
a glob in a directory that only a run can tell:
  at: site.yml:5
  says: cannot tell which files the fileglob '*/*.conf' needs
  files: {conf.d/a.conf: ""}
  play: |
    tasks:
      - raw: echo {{ item | basename }} >> {{ record }}
        with_fileglob: "{{ 'd.fnoc' | reverse }}/*.conf"
a mode that shipping does not keep:
  at: site.yml:3
  says: "the mode of 'files/tls/key', 0600"
  files: {files/tls/key: secret, files/tls/certificate: public}
  modes: {files/tls/key: 0600}
  play: "tasks: [{copy: {src: tls, dest: '{{ record }}', mode: preserve}}]"
maps that are merged:
  at: ansible.cfg:2
  says: "the inventory's values of 'app'"
  files:
    ansible.cfg: "[defaults]\nhash_behaviour = merge\n"
    hosts: "[db]\noslo app=\"{'b': 2}\"\n[db:vars]\napp={'a': 1}\n"
  play: "tasks: [{raw: 'echo {{ app }}'}]"
reboot:
  at: site.yml:3
  says: formup's own 'reboot'
  files: {hosts: "[db]\noslo\n"}
  play: "tasks: [{reboot: {}, when: is_due}]"
a test of the connection:
  at: site.yml:3
  says: "'ansible_connection' would be 'local'"
  files: {hosts: "[db]\noslo\n"}
  play: |
    tasks: [{raw: "true", when: "ansible_connection | default('ssh') != 'local'"},
            {raw: "true", when: "ansible_connection not in ['docker', 'podman']"}]
