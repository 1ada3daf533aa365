name: shop
roles:
  db: {nodes: [db2, db1], data: {port: 5432}}
  web: {nodes: [web1]}
tasks:
  site:
    inputs: {release: "2", own: "{{ node.name }}"}
    ansible: {playbook: site.yml, together: true, skip_tags: [slow]}
  inline:
    role: db
    sudo: true
    ansible:
      together: true
      tasks:
        - debug: {msg: "{{ groups.web }}"}
