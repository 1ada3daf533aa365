description: The application. It is taken out of the balancers while it restarts.

params:
  port: 8001
  release: {type: string}

tasks:
  schema:
    step: 2
    once: true
    env: &database
      PGHOST: "{{ services.postgres.primary.address }}"
      PGPORT: "{{ services.postgres.params.port }}"
      PGPASSWORD: "{{ services.postgres.params.password }}"
      PGUSER: postgres
    run: psql -c 'CREATE TABLE IF NOT EXISTS visits (id serial, release text)'

  upgrade:
    needs: [schema]
    rollout: {canary: 1, window: 50%}
    inputs:
      release: "{{ params.release }}"
      port: "{{ params.port }}"
    env: *database
    tasks:
      install:
        files:
          app: {source: app}
          app/balancers:
            content: |
              {% for balancer in services.haproxy.nodes -%}
              http://{{ balancer.address }}:{{ services.haproxy.params.stats_port }}/;csv
              {% endfor %}
      drain:
        around: true
        run: app/control drain
      restart:
        watch: [install]
        run: app/control restart
        check: {run: app/control healthy, timeout: 5s, interval: 0.2}
        teardown: app/control drain && app/control stop
      enable:
        around: true
        run: app/control enable
