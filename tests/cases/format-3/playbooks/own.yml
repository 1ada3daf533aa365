- debug: {msg: "{{ query('fileglob', directory ~ '/*.conf') | length }}"}
  vars: {directory: conf.d}
- include_role: {role: greet}
  when: false
