description: A hypervisor. Its nodes need neutron_bridge too. Before one leaves, its servers move to the others.
include: common/agent.yaml

vars:
  project: nova
  hypervisors:
    libvirt: {package: nova-compute-kvm, driver: libvirt.LibvirtDriver}
    fake: {package: nova-compute-ironic, driver: fake.FakeDriver}    # Debian's one package without libvirtd
  packages: [nova-compute, "{{ vars.hypervisors[params.hypervisor].package }}", genisoimage]    # for config drives
  units: [nova-compute]
  needs: [libvirt, ssh, record, neutron_bridge.serve]
  files: [nova-compute.conf]
  config: "{{ services.nova.vars.shared | combine(vars.compute, recursive=true) }}"
  compute:
    DEFAULT: {compute_driver: "{{ vars.hypervisors[params.hypervisor].driver }}"}
    libvirt:
      live_migration_inbound_addr: "{{ vars.ip }}"
      live_migration_uri: qemu+ssh://nova@%s/system?keyfile=/var/lib/nova/.ssh/id_ed25519&no_verify=1

tasks:
  # Nova's unit does not start it. It asks polkit, over D-Bus, whether the user nova may connect.
  libvirt:
    when: params.hypervisor == 'libvirt'
    systemd: [dbus.socket, libvirtd]

  # Servers move between hypervisors over SSH.
  ssh:
    when: params.hypervisor == 'libvirt'
    tasks:
      key:
        once: true
        run: ssh-keygen -q -t ed25519 -N '' -C nova -f "$FORMUP_OUTPUTS/private"; mv "$FORMUP_OUTPUTS"/private.pub "$FORMUP_OUTPUTS/public"
        outputs: {private: {secret: true}, public: {}}
      user:
        users: {nova: {shell: /bin/sh, groups: [libvirt], authorized_keys: "{{ tasks.key.primary.public }}"}}
      files:
        files:
          ~nova/.ssh/id_ed25519: {content: "{{ tasks.key.primary.private }}\n", owner: nova, mode: "0600"}
          ~nova/.ssh/config: {content: "StrictHostKeyChecking accept-new\n", owner: nova}

  # The daemon makes its own record, so that is removed after it has stopped.
  record:
    needs: nova.serve
    inputs: {host: "{{ vars.host }}"}
    teardown:
      at: {primary: keystone}
      run: |
        test -z "$FORMUP_DESTROY" || exit 0
        export OS_CLOUD=openstack OS_COMPUTE_API_VERSION=2.53
        openstack compute service list --host "$host" --service nova-compute -f value -c ID |
          xargs -r openstack compute service delete

  enlist:
    at: {primary: nova}
    timeout: 10m
    inputs: {host: "{{ vars.host }}"}
    run: |
      until nova-manage cell_v2 list_hosts | awk -v host="$host" '$6 == host' | grep .; do
        nova-manage cell_v2 discover_hosts
      done
    teardown:
      at: {primary: keystone}
      run: |
        test -z "$FORMUP_DESTROY" || exit 0
        export OS_CLOUD=openstack OS_COMPUTE_API_VERSION=2.53
        servers() { openstack server list --all-projects --host "$host" -f value -c ID; }
        openstack compute service set --disable "$host" nova-compute
        for server in $(servers); do openstack server migrate --live-migration --wait "$server" || true; done
        left=$(servers)
        test -z "$left" || { echo "Move or delete these servers, and apply again:" $left; exit 1; }
