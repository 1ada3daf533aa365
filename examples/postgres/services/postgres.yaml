description: A primary, and a streaming replica on every other node.

params:
  port: 5433
  directory: /var/lib/postgresql/formup
  password: {secret: true, generate: 32}

tasks:
  server:
    step: 1
    sudo: postgres
    env:
      PGDATA: "{{ params.directory }}"
      PGPORT: "{{ params.port }}"
      PGPASSWORD: "{{ params.password }}"
    tasks:
      create:
        once: true
        run: |
          PATH=$(pg_config --bindir):$PATH
          printf %s "$PGPASSWORD" | initdb --no-instructions --auth scram-sha-256 --pwfile /dev/stdin
          echo "include 'formup.conf'" >> "$PGDATA/postgresql.conf"
          printf 'host %s all all scram-sha-256\n' all replication >> "$PGDATA/pg_hba.conf"

      primary:
        only: primary
        tasks: &serve
          config:
            files:
              "{{ params.directory }}/formup.conf":
                content: |
                  listen_addresses = '{{ node.address }}'
                  port = {{ params.port }}
                  unix_socket_directories = ''
                  wal_keep_size = 256MB
                  dynamic_shared_memory_type = mmap
          start:
            watch: [config]
            run: |
              PATH=$(pg_config --bindir):$PATH
              ! pg_ctl status || pg_ctl stop
              pg_ctl start --log "$PGDATA/server.log"
            check: pg_isready --host "$FORMUP_ADDRESS"

      clone:
        only: others
        needs: [primary]
        run: test -e "$PGDATA" || pg_basebackup -h "$FORMUP_PRIMARY_ADDRESS" -D "$PGDATA" -R -c fast

      replica:
        only: others
        rollout: {window: 1}
        tasks: *serve
    teardown: |
      PATH=$(pg_config --bindir):$PATH
      ! pg_ctl status || pg_ctl stop
      rm -rf "$PGDATA"
