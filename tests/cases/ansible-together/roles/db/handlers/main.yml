- name: Restart
  shell: cat /srv/db.conf >> /srv/record
