- copy: {content: "{{ motd }}", dest: /srv/motd}
  tags: [motd]
