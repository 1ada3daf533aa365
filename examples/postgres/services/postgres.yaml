description: A primary, and a streaming replica on every other node.
primary: {probe: "psql -Atc 'SELECT pg_is_in_recovery()' | grep -x f", sudo: postgres}

params:
  version: 15    # that of Debian 12

vars:
  bin: "/usr/lib/postgresql/{{ params.version }}/bin"
  data: /var/lib/postgresql/shop
  tls: "{{ services.db_tls.vars.directory }}"
  hosts: "{{ service.nodes | map(attribute='address') | join(',') }}"
  # A replica follows whichever member is the primary, and proves itself by its certificate.
  upstream: >-
    host={{ vars.hosts }} target_session_attrs=primary connect_timeout=3 user=postgres sslmode=verify-full
    sslrootcert={{ vars.tls }}/ca.pem sslcert={{ vars.tls }}/node.pem sslkey={{ vars.tls }}/node.pem.key

tasks:
  config:
    files:
      /etc/postgresql-common/createcluster.d/shop.conf: {content: "create_main_cluster = false\n"}
      /etc/shop-postgres/postgresql.conf: {template: postgresql.conf.j2}
      /etc/shop-postgres/pg_ident.conf: {content: "members /. postgres\n"}
      /etc/shop-postgres/pg_hba.conf:
        content: |
          local   all         postgres     peer
          hostssl replication postgres all cert map=members
          hostssl shop        +shop    all scram-sha-256

  install:
    packages: ["postgresql-{{ params.version }}"]

  create:
    once: true
    sudo: postgres
    env: &cluster {PGDATA: "{{ vars.data }}", bin: "{{ vars.bin }}"}
    run: '"$bin/initdb" --no-instructions --encoding UTF8 --locale C.UTF-8'

  server:
    needs: [create]
    rollout: {primary: first, window: 1}
    env: *cluster
    tasks:
      # The copy gets its name last, so that a half-made one never starts, least of all as a primary.
      clone:
        sudo: postgres
        inputs: {upstream: "{{ vars.upstream }}"}
        unless: test -d "$PGDATA"
        run: |
          rm -rf "$PGDATA.new"
          pg_basebackup --dbname "$upstream" --pgdata "$PGDATA.new" --checkpoint fast
          touch "$PGDATA.new/standby.signal"
          mv "$PGDATA.new" "$PGDATA"
        teardown: rm -rf "$PGDATA"
        # protect: true    # once the data matters: even `destroy` is then refused
      start:
        systemd:
          shop-postgres:
            unit: |
              [Unit]
              After=network-online.target
              Wants=network-online.target
              [Service]
              Type=notify
              User=postgres
              ExecStart={{ vars.bin }}/postgres -D /etc/shop-postgres
              ExecReload=kill -HUP $MAINPID
              KillMode=mixed
              KillSignal=SIGINT
              TimeoutSec=infinity
              [Install]
              WantedBy=multi-user.target
        check: pg_isready --host "$FORMUP_ADDRESS"

  reload:
    watch: [config, db_tls.install]
    systemd: {shop-postgres: {on_change: reload}}
