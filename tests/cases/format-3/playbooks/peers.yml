- hosts: all
  gather_facts: false
  tasks:
    - template: {src: peers.j2, dest: "{{ formup_work }}/peers"}
