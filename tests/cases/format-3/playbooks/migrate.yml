- hosts: db
  gather_facts: false
  tasks:
    - {raw: echo migrated, run_once: true}
