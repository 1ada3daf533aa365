# Each host writes down in /srv/record what Ansible's features across hosts have come to.
- hosts: all
  gather_subset: ["!all", "!min", platform]
  any_errors_fatal: true
  tasks:
    - name: Migrate
      lineinfile: {path: /srv/record, line: "once, for {{ ansible_play_hosts }}", create: true}
      run_once: true
    - group_by: {key: "rack_{{ rack | default('none') }}"}
      changed_when: false
    - name: Note what the controller has
      lineinfile:
        path: /srv/record
        create: true
        line: >-
          {{ greeting }} in {{ group_names }}, {{ lookup('pipe', 'cat motto') }},
          password as stored: {{ db_password == lookup('file', inventory_dir + '/credentials/db') }}

- hosts: db[0]
  gather_facts: false
  tasks:
    - name: Make a key
      copy: {content: "key of {{ inventory_hostname }}", dest: /srv/key, mode: "0600"}
    - fetch: {src: /srv/key, dest: fetched/key, flat: true}
    - set_fact: {founder: "{{ inventory_hostname }}"}
    - add_host: {name: "{{ groups.db[-1] }}", groups: joiners}
      changed_when: false
    - set_stats: {data: {leader: "{{ inventory_hostname }}"}}

- hosts: joiners
  gather_facts: false
  become: true
  tasks:
    - name: Join
      lineinfile: {path: /srv/record, line: "joined with {{ lookup('file', 'fetched/key') }}"}

- hosts: db
  gather_facts: false
  serial: 1
  roles: [db]
