description: Spreads requests over the nodes of the service `app`.

params:
  port: 8000
  stats_port: 8404

tasks:
  config:
    step: 3
    files:
      haproxy.cfg: {template: haproxy.cfg.j2}

  reload:
    watch: [config]
    inputs: {stats_port: "{{ params.stats_port }}"}
    run: /usr/sbin/haproxy -D -f haproxy.cfg -p haproxy.pid -sf $(cat haproxy.pid 2>/dev/null)
    check: curl -fs --noproxy '*' "http://$FORMUP_ADDRESS:$stats_port/;csv" | grep 'app,BACKEND.*,UP,' >/dev/null
    teardown: /sbin/start-stop-daemon --stop --oknodo --retry 10 --name haproxy --pidfile "$PWD/haproxy.pid"
