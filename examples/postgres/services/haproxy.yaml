description: Spreads requests over the nodes of the service `app`.

params:
  port: 8443

tasks:
  install:
    packages: {install: [haproxy, socat], start: false}

  config:
    files:
      /etc/haproxy/haproxy.cfg: {template: haproxy.cfg.j2, validate: '/usr/sbin/haproxy -c -f "$FILE"'}
      /usr/local/sbin/pool: {source: pool, mode: "0755"}

  serve:
    watch: [config, edge_tls.install]
    systemd: {haproxy: {on_change: reload}}
    teardown: systemctl disable --now haproxy
