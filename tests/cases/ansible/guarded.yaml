# `check` cannot see what is wrong with these. A node refuses before the task acts.
run_once behind a variable:
  at: site.yml:6
  says: "'run_once' would run on each node"
  play: |
    vars: {once: "{{ 1 < 2 }}"}
    tasks:
      - block:
          - raw: echo migrated >> {{ record }}
            run_once: "{{ once }}"
            ignore_errors: true
        always:
          - raw: echo after >> {{ record }}

play hosts in one of two files:
  at: odd.yml:1
  says: "'ansible_play_batch' would hold only the node itself"
  files:
    even.yml: "[]"
    odd.yml: "- raw: echo {{ ansible_play_batch | default([]) | length }} >> {{ record }}"
  play: |
    tasks:
      - include_tasks: "{{ 'odd' if 1 else 'even' }}.yml"

another host's variable by a computed name:
  at: site.yml:5
  says: "'token' of other hosts would be missing"
  play: |
    tasks:
      - set_fact: {token: "of {{ inventory_hostname }}"}
      - raw: echo {{ groups.db | map('extract', hostvars) | map(attribute='token', default='') | join }} >> {{ record }}

a lookup by a computed name:
  at: site.yml:4
  says: "the lookup 'pipe' would ask the node"
  task: {role: web}
  hosts: web
  play: |
    tasks:
      - raw: echo {{ lookup('epip' | reverse, 'echo asked') }} >> {{ record }}

a host to delegate to behind a variable:
  at: site.yml:5
  says: "'delegate_to: oslo' would be carried out from the node"
  task: {role: web}
  hosts: web
  play: |
    vars: {leader: oslo}
    tasks:
      - raw: echo told >> {{ record }}
        delegate_to: "{{ leader }}"

a first choice that nothing names:
  at: site.yml:4
  says: "could not tell that the playbook needs 'special.txt'"
  task: {role: web}
  hosts: web
  files: {special.txt: special, usual.txt: usual}
  play: |
    tasks:
      - raw: echo {{ item | basename }} >> {{ record }}
        with_first_found: ["{{ 'laiceps' | reverse }}.txt", usual.txt]

a variable that only another host is given:
  at: site.yml:5
  says: "'leads' of other hosts would be missing"
  play: |
    tasks:
      - {set_fact: {leads: true}, when: inventory_hostname == 'oslo'}
      - raw: echo {{ groups.db | map('extract', hostvars) | selectattr('leads', 'defined') | list | length }} >> {{ record }}
