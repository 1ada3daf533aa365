description: >-
  HAProxy in front of other services. Each service in `pools` describes its own pool in `vars.pool`:
  the `port` of its nodes, and optionally another port to `listen` on, `tls: true`, more `options` for
  the pool, and words for each `server`. Its rollout can then run `pool drain` and `pool ready` here.

params:
  pools: {type: list, description: "The services to balance. NAME.VAR is a further pool, in `vars.VAR`."}
  address: {default: "", description: "Where clients connect, if not at each balancer's own address"}
  tls: {default: "", description: The service whose certificate the pools with `tls` present}

tasks:
  install:
    packages: {install: [haproxy, socat], start: false}

  config:
    files:
      /etc/haproxy/haproxy.cfg: {template: haproxy.cfg.j2, validate: '/usr/sbin/haproxy -c -f "$FILE"'}
      /usr/local/sbin/pool: {source: pool, mode: "0755"}
    needs: "{{ params.tls and params.tls ~ '.install' }}"

  # A reload drops no connection, and keeps drained nodes drained.
  serve:
    watch: [config, "{{ params.tls and params.tls ~ '.install' }}"]
    rollout: {window: 1}
    systemd: {haproxy: {on_change: reload}}
    teardown: systemctl disable --now haproxy
