description: The application. Each node is drained at the balancers while it restarts.

params:
  port: 8001
  release: {type: string}
  password: {generate: 32}

vars:
  pool: {port: "{{ params.port }}", listen: 8443, tls: true, options: [mode http], server: inter 500ms}
  # A user of PostgreSQL has one password, so two users take turns.
  user: "shop{{ rotations.password % 2 }}"
  other_user: "shop{{ (rotations.password + 1) % 2 }}"

tasks:
  install:
    packages: [postgresql-client, curl]

  user:
    users: {shop: {system: true}}

  database:
    needs: [postgres.server]
    only: primary
    at: {primary: postgres}
    sudo: postgres
    tasks:
      schema:
        once: true
        run: |
          psql -v ON_ERROR_STOP=1 <<'END'
            CREATE ROLE shop; CREATE USER shop0 IN ROLE shop; CREATE USER shop1 IN ROLE shop;
            CREATE DATABASE shop OWNER shop;
            \connect shop
            SET ROLE shop;
            CREATE TABLE visits (id serial, release text);
          END
      passwords:
        inputs:
          user: "{{ vars.user }}"
          password: "{{ params.password }}"
          other_user: "{{ vars.other_user }}"
          # Outside of a rotation the other user has none, and cannot log in.
          other_password: "{{ previous.password if previous.password != params.password else '' }}"
        run: |
          psql -v ON_ERROR_STOP=1 -v user="$user" -v other_user="$other_user" <<'END'
            \getenv password password
            \getenv other_password other_password
            ALTER USER :"user" PASSWORD :'password';
            ALTER USER :"other_user" PASSWORD :'other_password';
          END

  # The application reads these for each connection, so a change needs no restart.
  connection:
    needs: [database]
    files:
      /etc/shop/ca.pem: {content: "{{ services.db_tls.vars.authority }}\n"}
      /etc/shop/pg_service.conf:
        owner: shop
        content: |
          [shop]
          host={{ services.postgres.vars.hosts }}
          target_session_attrs=primary
          connect_timeout=3
          sslmode=verify-full
          sslrootcert=/etc/shop/ca.pem
          dbname=shop
          user={{ vars.user }}
          password={{ params.password }}

  upgrade:
    needs: [haproxy.serve]
    rollout: {canary: 1, window: 50%}
    tasks:
      drain: {around: true, at: N@haproxy, timeout: 1m, run: pool drain app "$FORMUP_NODE"}
      deploy:
        files: {/opt/shop: {source: app}}
      restart:
        watch: [deploy]
        inputs: {port: "{{ params.port }}"}
        systemd:
          shop:
            unit: |
              [Unit]
              After=network-online.target
              Wants=network-online.target
              [Service]
              User=shop
              WorkingDirectory=/opt/shop
              Environment=ADDRESS={{ node.address }} PORT={{ params.port }} RELEASE={{ params.release | quote }}
              Environment=PGSERVICEFILE=/etc/shop/pg_service.conf
              ExecStart=python3 server.py
              Restart=on-failure
              [Install]
              WantedBy=multi-user.target
        check:
          run: curl -sS --noproxy '*' --fail-with-body "http://$FORMUP_ADDRESS:$port/"
          timeout: 5s
          interval: 0.2
      enable: {around: true, at: N@haproxy, timeout: 1m, run: pool ready app "$FORMUP_NODE"}
