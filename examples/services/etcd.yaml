description: >-
  Debian's etcd. After a change the members restart one by one, the leader last. A new node joins, and
  one that leaves is taken out of the cluster.

params:
  client_port: 2379
  peer_port: 2380
  snapshot_count: 10000
  tls:
    default: ""
    description: >-
      The service whose certificates the members present, and whose authority must have signed a
      client's. The nodes' addresses must then be IP addresses. Without it, anybody may connect.

vars:
  scheme: "{{ 'https' if params.tls else 'http' }}"
  client: "{{ vars.scheme }}://{{ tasks.locate.here.ip }}:{{ params.client_port }}"
  peer: "{{ vars.scheme }}://{{ tasks.locate.here.ip }}:{{ params.peer_port }}"
  endpoints: >-
    {% for unit in tasks.locate.nodes.values() -%}
    {{ vars.scheme }}://{{ unit.ip }}:{{ params.client_port }}{{ ',' if not loop.last }}
    {%- endfor %}

primary: {probe: "./ctl endpoint status | cut -d , -f 5 | grep -q true", sudo: true}

tasks:
  install:
    packages: {install: [etcd-server, etcd-client], start: false}

  # etcd listens only on an IP address, and a node's address may be a name.
  locate:
    run: &locate getent ahostsv4 "$FORMUP_ADDRESS" | awk 'NR == 1 { print $1 }' > "$FORMUP_OUTPUTS/ip"
    check: *locate    # for `adopt`, which runs nothing else
    outputs: [ip]

  service:
    systemd:
      etcd:
        state: any
        on_change: none
        # Without a cluster to belong to, etcd would found one of its own.
        override: |
          [Unit]
          After=network-online.target
          ConditionFileNotEmpty=/var/lib/etcd/cluster.env
          [Service]
          EnvironmentFile=/var/lib/etcd/cluster.env
          RuntimeDirectory=etcd
          SupplementaryGroups={{ 'ssl-cert' if params.tls }}

  config:
    needs: "{{ params.tls and params.tls ~ '.install' }}"
    files:
      /etc/default/etcd: {template: etcd.env.j2}
      ctl:
        mode: "0755"
        content: |
          #!/bin/sh
          {%- if params.tls %}{% set tls = services[params.tls].vars %}
          export ETCDCTL_CACERT={{ tls.ca }} ETCDCTL_CERT={{ tls.certificate }} ETCDCTL_KEY={{ tls.key }}
          {%- endif %}
          exec etcdctl --endpoints "${member:-{{ vars.client }}}" --command-timeout 2s "$@"

  found:
    once: true
    inputs: &peer {peer: "{{ vars.peer }}"}
    run: printf '%s\n' "ETCD_NAME=$FORMUP_NODE" "ETCD_INITIAL_CLUSTER=$FORMUP_NODE=$peer" > /var/lib/etcd/cluster.env
    check: test -s /var/lib/etcd/cluster.env

  join:
    needs: [found]
    rollout: {window: 1, primary: first}
    inputs: {<<: *peer, scheme: "{{ vars.scheme }}", port: "{{ params.client_port }}"}
    timeout: 1m
    # etcd refuses to change its membership within five seconds of the last change.
    run: |
      until test -s /var/lib/etcd/cluster.env; do
        member=$scheme://$FORMUP_PRIMARY_ADDRESS:$port ./ctl member add "$FORMUP_NODE" --peer-urls "$peer" \
          > /var/lib/etcd/cluster.env || sleep 0.5
      done
      systemctl enable --now etcd
    check: test -d /var/lib/etcd/data/member
    teardown: systemctl disable --now etcd; rm -rf /var/lib/etcd/data /var/lib/etcd/cluster.env
    # protect: true    # once the data matters: even `destroy` is then refused

  serve:
    needs: [join]
    watch: [config]
    rollout: {window: quorum, primary: last}
    inputs: *peer
    timeout: 1m
    systemd: etcd
    unless: test /run/etcd -nt /etc/default/etcd    # It has started with these settings.
    check: {run: ./ctl endpoint health, timeout: 20s, interval: 0.3}
    teardown:
      at: primary
      # On destroy there is no survivor, and the primary may be the last member, or down.
      run: |
        test "$FORMUP_NODE" != "$FORMUP_PRIMARY" && systemctl is-active --quiet etcd || exit 0
        id=$(./ctl member list | awk -F ', ' -v peer="$peer" '$4 == peer { print $1 }')
        until test -z "$id" || ./ctl member remove "$id"; do sleep 0.5; done
