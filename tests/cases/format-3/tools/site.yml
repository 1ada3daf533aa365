- hosts: app
  gather_facts: false
  tasks:
    - copy: {content: "{{ greeting }} {{ audience }}", dest: /srv/greeting}
