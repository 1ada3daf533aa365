- name: Drain
  lineinfile: {path: /srv/record, line: "drain {{ inventory_hostname }} of {{ ansible_play_batch }}"}
  delegate_to: "{{ groups.balancers[0] }}"
- name: Configure
  template: {src: db.conf.j2, dest: /srv/db.conf, mode: "0644"}
  notify: Restart
- meta: flush_handlers
- name: Enable
  lineinfile: {path: /srv/record, line: "enable {{ inventory_hostname }}"}
  delegate_to: "{{ groups.balancers[0] }}"
