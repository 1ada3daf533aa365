- name: Make the directories
  ansible.builtin.file:
    path: /var/lib/cloud/{{ item }}
    state: directory
    mode: "0755"
  loop: "{{ cloud_directories }}"

- name: Say what this host is
  ansible.builtin.template:
    src: identity.j2
    dest: /var/lib/cloud/etc/identity
    mode: "0644"
