description: The API for servers, with its scheduler and its conductor.
include: common/api.yaml

params:
  metadata_secret: {generate: 32}

vars:
  type: compute
  packages: [nova-api, nova-conductor, nova-scheduler]
  units: [nova-conductor, nova-scheduler, nova-api-metadata, nova-api]
  uwsgi: [nova-api, nova-api-metadata]
  databases: [nova, nova_api, nova_cell0]
  needs: [keystone.catalog, rabbitmq.user, placement.serve]
  port: 8774
  path: /v2.1
  metadata: {port: 8775, listen: 13775, tls: true, server: inter 10s downinter 1s}
  file: /etc/nova/nova.conf
  config: "{{ services.rabbitmq.vars.client | combine(vars.shared, vars.server, recursive=true) }}"
  # The hypervisors have these too.
  shared:
    DEFAULT: {state_path: /var/lib/nova, my_ip: "{{ vars.ip }}"}
    neutron: "{{ vars.credentials }}"
    placement: "{{ vars.credentials | combine({'region_name': services.keystone.vars.admin.region_name}) }}"
    service_user: "{{ vars.credentials | combine({'send_service_user_token': true}) }}"
    vnc: {enabled: false}
    spice: {enabled: false}
  server:
    api_database: "{{ vars.connection | combine({'connection': vars.database ~ '/nova_api'}) }}"
    conductor: {workers: "{{ params.workers }}"}
    scheduler: {workers: "{{ params.workers }}"}
    neutron: {service_metadata_proxy: true, metadata_proxy_shared_secret: "{{ params.metadata_secret }}"}

tasks:
  schema:
    needs: databases
    watch: install
    only: primary
    sudo: nova
    # A cell remembers these, and nova-manage takes them from the configuration.
    inputs: {database: "{{ vars.database }}", transport: "{{ services.rabbitmq.vars.url }}"}
    run: |
      nova-manage api_db sync
      nova-manage cell_v2 map_cell0 --database_connection '{scheme}://{username}:{password}@{hostname}:{port}/nova_cell0'
      cell=$(nova-manage cell_v2 list_cells | awk '$2 == "main" { print $4 }')
      if test -n "$cell"; then nova-manage cell_v2 update_cell --cell_uuid "$cell"
      else nova-manage cell_v2 create_cell --name main; fi
      nova-manage db sync
