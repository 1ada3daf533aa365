procedures:
  backup:
    description: Fetches a dump of all databases and roles from the primary
    params:
      to:
        description: Where to put the dump. By default a new file in backups/, named by the time.
        command: date -u +backups/shop-%Y%m%dT%H%M%SZ.sql.gz
    tasks:
      dump:
        target: N@postgres
        once: true
        sudo: postgres
        run: umask 077; pg_dumpall | gzip > /var/lib/postgresql/dump.sql.gz
      keep:
        target: N@postgres
        once: true
        fetch: {"{{ params.to }}": /var/lib/postgresql/dump.sql.gz}

  switchover:
    description: Makes a replica the primary, and the primary a replica. No committed write is lost.
    params:
      to: {default: "", description: A replica. By default the one that has received the most.}
    tasks:
      choose:
        target: N@postgres
        once: true
        sudo: postgres
        inputs: {to: "{{ params.to }}"}
        run: |
          psql -At -v to="$to" > "$FORMUP_OUTPUTS/heir" <<'END'
            SELECT application_name FROM pg_stat_replication
            WHERE state = 'streaming' AND :'to' IN ('', application_name) ORDER BY flush_lsn DESC LIMIT 1
          END
          test -s "$FORMUP_OUTPUTS/heir" || { echo "no such replica is streaming"; exit 1; }
        outputs: [heir]

      # A primary that shuts down cleanly first sends its replicas all that it has written.
      demote:
        target: N@postgres
        once: true
        inputs: {data: "{{ services.postgres.vars.data }}", bin: "{{ services.postgres.vars.bin }}"}
        run: |
          systemctl stop shop-postgres
          LC_ALL=C "$bin/pg_controldata" "$data" | awk '/^Latest checkpoint location/ { print $4 }' > "$FORMUP_OUTPUTS/end"
          install -o postgres /dev/null "$data/standby.signal"
          systemctl start shop-postgres
        outputs: [end]

      promote:
        target: N@postgres
        when: node.name == tasks.choose.primary.heir
        sudo: postgres
        inputs: {end: "{{ tasks.demote.primary.end }}"}
        timeout: 5m
        run: |
          until echo "SELECT pg_last_wal_replay_lsn() > :'end'" | psql -At -v end="$end" | grep -x t; do sleep 0.1; done
          psql -Atc 'SELECT pg_promote()' | grep -x t
    outputs:
      primary: "{{ tasks.choose.primary.heir }}"
