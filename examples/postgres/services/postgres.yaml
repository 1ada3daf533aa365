description: A primary, and a streaming replica on every other node.

params:
  version: 15    # that of Debian 12
  port: 5433
  directory: /var/lib/postgresql/formup
  password: {secret: true, generate: 32}

tasks:
  config:
    files:
      /etc/postgresql-common/createcluster.d/shop.conf: {content: "create_main_cluster = false\n"}
      /etc/postgresql-common/shop_hba.conf: {content: "host all,replication all all scram-sha-256\n"}

  install:
    packages: ["postgresql-{{ params.version }}"]

  directory:
    inputs: {directory: "{{ params.directory }}"}
    files:
      "{{ params.directory }}": {directory: true, owner: postgres, mode: "0700"}
    teardown: rm -rf "$directory"

  create:
    step: 1
    once: true
    sudo: postgres
    inputs: {version: "{{ params.version }}"}
    env: &cluster
      PGDATA: "{{ params.directory }}"
      PGPORT: "{{ params.port }}"
      PGPASSWORD: "{{ params.password }}"
    run: printf %s "$PGPASSWORD" | "/usr/lib/postgresql/$version/bin/initdb" --no-instructions --pwfile /dev/stdin

  server:
    needs: [create]
    rollout: {primary: first, window: 1}
    env: *cluster
    tasks:
      clone:
        sudo: postgres
        run: pg_basebackup -h "$FORMUP_PRIMARY_ADDRESS" -D "$PGDATA" -R -c fast
        unless: test -e "$PGDATA/global/pg_control"
      start:
        watch: [config]
        systemd:
          shop-postgres:
            unit: |
              [Unit]
              After=network-online.target
              Wants=network-online.target
              [Service]
              Type=notify
              User=postgres
              ExecStart=/usr/lib/postgresql/{{ params.version }}/bin/postgres -D {{ params.directory }} \
                -h {{ node.address }} -p {{ params.port }} -c wal_keep_size=256MB \
                -c hba_file=/etc/postgresql-common/shop_hba.conf
              KillMode=mixed
              KillSignal=SIGINT
              TimeoutSec=infinity
              [Install]
              WantedBy=multi-user.target
        check: pg_isready --host "$FORMUP_ADDRESS"
