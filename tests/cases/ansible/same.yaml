# Each node can run these for itself, and its record is then what ansible-playbook leaves.
the inventory is as Ansible has it:
  files:
    inventory/hosts: |
      lone
      [web]
      web1
      [db]
      oslo
      bergen
      [balancers]
      [zone]
      bergen
      [acme]
      bergen weights="{1: 'one'}"
      [acme:vars]
      ansible_group_priority=5
      [production:children]
      db
      web
      [all:vars]
      ansible_connection=local
      record={{ log }}/{{ inventory_hostname }}
    inventory/group_vars/db.yml: |
      key: "{{ lookup('password', inventory_dir + '/credentials/db') }}"
      peer_name: "db-{{ inventory_hostname }}"
      rank: from-the-inventory
      ports: {80: http, yes: on}
      since: 2020-01-02
      mixed: {raw: !unsafe "{{ kept }}", cooked: "{{ inventory_hostname }}"}
    inventory/credentials/db: only-an-example
    group_vars/production.yml: "size: from-production"
    group_vars/db.yml: "{size: from-db, rank: from-the-playbook}"
    group_vars/acme.yml: "tie: from-acme"
    group_vars/zone.yml: "tie: from-zone"
    site.yml: |
      - hosts: db[0]
        gather_facts: false
        tasks:
          - set_fact: {leads: true}
      - hosts: production[0:1]:!web
        gather_facts: false
        tasks:
          - raw: >-
              echo "{{ groups.items() | list }} {{ hostvars | list }} {{ group_names }}
              {{ leads | default(false) }} {{ size }} {{ tie | default('-') }} {{ key }}
              {{ hostvars.bergen.peer_name }} {{ hostvars[groups.db[0]].rank }}
              {{ groups.db | map('extract', hostvars, 'size') | list }}
              {{ ports }} {{ since.year }} {{ mixed }} {{ hostvars.bergen.weights }}
              {{ hostvars.web1.ansible_host | default('unset') }} {{ ansible_host }}
              {{ query('inventory_hostnames', 'all:!db') }}" >> {{ record }}
  nodes: inventory/hosts
  task: {role: db}

files are found behind variables:
  inputs: {extra_dir: extra}
  task: {role: web}
  files:
    conf.d/a.conf: ""
    conf.d/b.conf: ""
    extra/c.conf: ""
    keys/db: a-password
    notes/one: first
    notes/two: second
    settings/Debian.yml: "flavour: by-system"
    settings/other.yml: "flavour: other"
    pages/page.j2: "page {% include 'parts/part.j2' %}"
    templates/parts/part.j2: "with {{ lookup('file', 'notes/one') }}"
    steps/late.yml: "- raw: echo late {{ lookup('file', 'notes/' ~ note) }} >> {{ record }}"
    roles/greet/tasks/main.yml: "- raw: echo greeted >> {{ record }}"
    roles/greet/tasks/again.yml: "- include_tasks: '{{ playbook_dir }}/shared.yml'"
    shared.yml: "- raw: echo shared >> {{ record }}"
    galaxy.yml: "{namespace: acme, name: shop, version: 1.0.0, readme: README, authors: []}"
    ansible.cfg: "[defaults]\ncollections_path = vendor\n"
    vendor/ansible_collections/other/tools/plugins/filter/shout.py: |
      class FilterModule:
          def filters(self):
              return {"shout": str.upper}
    vendor/ansible_collections/other/tools/playbooks/first.yml: |
      - {hosts: web, gather_facts: false, roles: [other.tools.mark]}
    vendor/ansible_collections/other/tools/roles/mark/tasks/main.yml: |
      - raw: echo {{ 'marked' | other.tools.shout }} >> {{ record }}
    site.yml: |
      - import_playbook: other.tools.first
      - hosts: web
        gather_facts: false
        vars:
          conf_dir: conf.d
          keys_dir: "{{ playbook_dir }}/keys"
          ansible_os_family: Debian
          layout: {pages: pages, stage: late}
        tasks:
          - import_role: {role: greet}
          - ansible.builtin.include_role: name=greet tasks_from=again
          - raw: echo {{ query('fileglob', conf_dir ~ '/*.conf') | map('basename') | sort | join }} >> {{ record }}
          - raw: echo {{ item | basename }} >> {{ record }}
            with_fileglob: "{{ extra_dir }}/*.conf"
          - include_vars: "{{ lookup('first_found', choices) }}"
            vars: {choices: {files: ["{{ ansible_os_family }}.yml", other.yml], paths: [settings]}}
          - include_tasks: "{{ item }}"
            with_first_found: [{files: [none.yml, "{{ layout.stage }}.yml"], paths: steps}]
            vars: {note: two}
          - raw: >-
              echo {{ flavour }} {{ lookup('password', keys_dir + '/db length=9') }}
              {{ lookup('template', layout['pages'] + '/page.j2') | trim }} >> {{ record }}

what concerns no other host is allowed:
  task: {role: db}
  ansible: {skip_tags: [migrate]}
  files:
    roles/base/defaults/main.yml: |
      token: "{{ lookup('env', 'TOKEN') }}"
      unused: "{{ ansible_play_hosts }}"
    roles/base/tasks/main.yml: "- raw: echo {{ token }} >> {{ record }}"
    ansible.cfg: "[defaults]\nhash_behaviour = merge\n[tags]\nskip = slow\n"
    group_vars/all.yml: "app: {a: 1}"
    group_vars/db.yml: "app: {b: 2}"
    roles/base/tasks/upgrade.yml: "- {raw: 'true', run_once: true}"
    site.yml: |
      - hosts: all
        gather_facts: false
        tasks:
          - assert: {that: record is defined}
      - hosts: db
        gather_facts: false
        serial: "100%"
        order: inventory
        connection: local
        any_errors_fatal: false
        vars: {token: given, elsewhere: web1}
        roles: [base]
        tasks:
          - {raw: "echo each >> {{ record }}", run_once: false, throttle: 2, register: said}
          - raw: echo {{ hostvars[inventory_hostname].said.rc }} {{ hostvars.bergen.size }} >> {{ record }}
            delegate_to: "{{ inventory_hostname }}"
          - {raw: "echo migrated >> {{ record }}", run_once: true, tags: migrate}
          - {raw: "echo slow >> {{ record }}", run_once: true, tags: slow}
          - {assert: {that: app.a + app.b == 3}, delegate_to: localhost}
          - {raw: "echo never >> {{ record }}", delegate_to: web1, tags: never}
          - {raw: "echo off >> {{ record }}", delegate_to: "{{ elsewhere }}", when: elsewhere != 'web1'}
          - {debug: {msg: "{% raw %}{{ lookup('pipe', 'id') }}{% endraw %}"}, run_once: true}
          - {meta: end_host, when: inventory_hostname == 'oslo'}
      - hosts: production
        gather_facts: false
        tasks:
          - raw: echo second play >> {{ record }}
          - meta: end_play
      - hosts: web
        serial: 1
        tasks: [{fetch: {src: /etc/hostname, dest: out}}]

one node is all of its play:
  task: {role: web}
  files:
    site.yml: |
      - hosts: all
        gather_facts: false
        serial: 1
        any_errors_fatal: true
        tasks:
          - {raw: "echo {{ ansible_play_hosts | join }} >> {{ record }}", run_once: true}
          - group_by: {key: late}
      - hosts: late
        gather_facts: false
        tasks: [{raw: "echo grouped >> {{ record }}"}]
