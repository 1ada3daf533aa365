description: The record of what each hypervisor has, and has given out.
include: common/api.yaml

vars:
  type: placement
  packages: [placement-api]
  units: [placement-api]
  uwsgi: [placement-api]
  databases: [placement]
  needs: [keystone.catalog]
  port: 8778
  path: ""
  file: /etc/placement/placement.conf
  config:
    placement_database: "{{ vars.connection }}"

tasks:
  schema:
    needs: databases
    watch: install
    only: primary
    sudo: placement
    run: placement-manage db sync
