description: The application. It is taken out of the balancers while it restarts.

params:
  port: 8001
  release: {type: string}

tasks:
  install:
    packages: [postgresql-client, curl]

  user:
    users: {shop: {system: true}}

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
    inputs: {port: "{{ params.port }}"}
    tasks:
      deploy:
        inputs: *database
        files:
          /opt/shop: {source: app}
          /opt/shop/balancers:
            content: |
              {% for balancer in services.haproxy.nodes -%}
              http://{{ balancer.address }}:{{ services.haproxy.params.stats_port }}/;csv
              {% endfor %}
          /etc/default/shop:
            content: |
              {% for name, value in inputs.items() %}{{ name | upper }}={{ value | quote }}
              {% endfor -%}
              ADDRESS={{ node.address }}
              RELEASE={{ params.release | quote }}
      drain:
        around: true
        run: /opt/shop/traffic drain
      restart:
        watch: [deploy]
        systemd:
          shop:
            unit: |
              [Unit]
              After=network-online.target
              Wants=network-online.target
              [Service]
              User=shop
              WorkingDirectory=/opt/shop
              EnvironmentFile=/etc/default/shop
              ExecStart=python3 server.py
              Restart=on-failure
              [Install]
              WantedBy=multi-user.target
        check:
          run: curl -sS --noproxy '*' --fail-with-body "http://$FORMUP_ADDRESS:$port/"
          timeout: 5s
          interval: 0.2
        teardown: /opt/shop/traffic drain
      enable:
        around: true
        run: /opt/shop/traffic enable
