# PostgreSQL with two streaming replicas, an application tier and HAProxy, under systemd on bare
# Debian machines. Log in as root, or as a user who may sudo.
#
#   formup apply -P release=2     rolls the application over, and drops no request
#   formup apply -P release=3     is a bad release, and stops at the canary
#   formup rollback               puts that node back
#
# To move a service to other machines, list it under another role.
name: shop

params:
  release: "1"

roles:
  db:
    nodes: ["node[1:3]"]
    sudo: true
    services: [postgres]
  web:
    nodes: ["node[4:6]"]
    sudo: true
    services: [app]
  edge:
    nodes: [node7]
    sudo: true
    services: [haproxy]

outputs:
  url: "http://{{ services.haproxy.primary.address }}:{{ services.haproxy.params.port }}/"
