# PostgreSQL with two streaming replicas, an application tier and HAProxy, with TLS, under systemd on
# bare Debian machines. Log in as root, or as a user who may sudo. This machine needs openssl.
#
#   formup apply -P release=2     rolls the application over, and drops no request
#   formup apply -P release=3     is a bad release, and stops at the canary
#   formup rollback               puts that node back
#   formup do backup              fetches a dump to backups/
#   formup do switchover          hands the database over to a replica
#   formup rotate app.password    and then apply twice, to change the password under load
#
# To move a service to other machines, list it under another role.
name: shop
include: procedures.yaml

params:
  release: "1"

roles:
  db:
    nodes: ["node[1:3]"]
    sudo: true
    services: [{use: ../services/tls.yaml, as: db_tls}, postgres]
  edge:
    nodes: [node4]
    sudo: true
    services:
      - {use: ../services/tls.yaml, as: edge_tls}
      - {use: ../services/haproxy.yaml, params: {pools: [app], tls: edge_tls}}
  web:
    nodes: ["node[5:7]"]
    sudo: true
    services: [app]

outputs:
  url: "https://{{ services.haproxy.primary.address }}:{{ services.app.vars.pool.listen }}/"
  authority: "{{ services.edge_tls.vars.authority }}"    # for curl --cacert
