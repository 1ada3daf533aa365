name: shop
tasks:
  peers: {ansible: peers.yml}
  own:
    role: db
    ansible: {tasks: own.yml, gather_facts: false}
  migrate: {role: db, ansible: {playbook: migrate.yml}}
