description: DHCP, routers and metadata for the servers' networks. Its nodes need neutron_bridge too.
include: common/agent.yaml

vars:
  project: neutron
  packages: &agents [neutron-dhcp-agent, neutron-l3-agent, neutron-metadata-agent]
  units: *agents
  needs: [neutron_bridge.serve]
  files: [dhcp_agent.ini, l3_agent.ini, metadata_agent.ini]
  config: "{{ services.neutron.vars.agent | combine({'DEFAULT': vars.metadata}, recursive=true) }}"
  metadata:
    enable_isolated_metadata: true
    metadata_workers: "{{ params.workers // 2 }}"    # With 0 the main process serves.
    metadata_proxy_shared_secret: "{{ services.nova.params.metadata_secret }}"
    nova_metadata_protocol: https
    nova_metadata_host: "{{ params.address }}"
    nova_metadata_port: "{{ services.nova.vars.metadata.listen }}"
