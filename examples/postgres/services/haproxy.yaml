description: Spreads requests over the nodes of the service `app`.

params:
  port: 8000
  stats_port: 8404

tasks:
  install:
    packages: {install: [haproxy, curl], start: false}

  config:
    step: 3
    files:
      /etc/haproxy/haproxy.cfg: {template: haproxy.cfg.j2, validate: '/usr/sbin/haproxy -c -f "$FILE"'}

  serve:
    watch: [config]
    inputs: {stats_port: "{{ params.stats_port }}"}
    systemd: {haproxy: {on_change: reload}}
    check: curl -fs --noproxy '*' "http://$FORMUP_ADDRESS:$stats_port/;csv" | grep 'app,BACKEND.*,UP,' >/dev/null
    teardown: systemctl disable --now haproxy
