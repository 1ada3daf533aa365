description: MariaDB with Galera. The balancers send all clients to the first member that is ready.

params:
  max_connections: 1000

vars:
  pool:
    port: 3306
    listen: 13306
    options: [balance first, option tcp-check, tcp-check connect port 9200, tcp-check expect string ON]
    server: inter 5s fastinter 1s downinter 1s on-marked-down shutdown-sessions
  endpoint: "{{ params.address }}:{{ vars.pool.listen }}"
  # Clients use no connection that is older, so a member is idle soon after it is drained.
  connection_life: 10

tasks:
  install:
    packages: {install: [mariadb-server, mariadb-backup], start: false, recommends: false}

  config:
    files:
      /etc/mysql/mariadb.conf.d/90-openstack.cnf:
        ini:
          mysqld:
            bind_address: 0.0.0.0    # To the node itself, Debian resolves its name to 127.0.1.1.
            skip_name_resolve: true
            max_connections: "{{ params.max_connections }}"
            binlog_format: row
            innodb_autoinc_lock_mode: 2
            wsrep_on: "ON"    # The script that recovers from a crash does not know `true`.
            wsrep_provider: /usr/lib/galera/libgalera_smm.so
            wsrep_cluster_name: openstack
            wsrep_cluster_address: "gcomm://{{ service.nodes | map(attribute='address') | join(',') }}"
            wsrep_node_address: "{{ vars.ip }}"
            wsrep_sync_wait: 1    # A client that moves to another member reads what it has written.
            wsrep_sst_method: mariabackup
            wsrep_sst_auth: "mysql:"    # by its socket, with no password
        secret: false

  # A member that is cut off from the majority still takes connections, so the balancers ask here.
  health:
    systemd:
      galera-ready@:
        unit: |
          [Service]
          User=mysql
          ExecStart=-mariadb -Ne "SHOW STATUS LIKE 'wsrep_ready'"
          StandardOutput=socket
          LogLevelMax=warning
      galera-ready.socket:
        unit: |
          [Socket]
          ListenStream=9200
          Accept=yes
          [Install]
          WantedBy=sockets.target

  found:
    once: true
    unless: mariadb -Ne "SHOW STATUS LIKE 'wsrep_cluster_status'" | grep '[[:space:]]Primary' || exit 1
    run: galera_new_cluster

  join:
    needs: found
    rollout: {window: 1, primary: first}
    protect: true
    run: systemctl enable --now mariadb
    check: &synced
      run: mariadb -Ne "SHOW STATUS LIKE 'wsrep_local_state_comment'" | grep -w Synced
      timeout: 10m
    teardown: systemctl disable --now mariadb    # The data stay.

  serve:
    needs: [join, keepalived.serve]
    rollout: {window: quorum, primary: last}
    check: *synced
    tasks:
      drain:
        around: true
        at: N@haproxy
        inputs: {seconds: "{{ vars.connection_life + 5 }}"}
        run: pool drain galera "$FORMUP_NODE" "$seconds"
      restart:
        watch: [install, config]
        systemd: mariadb
        # It has started with these settings, as on joining.
        unless: test /run/mysqld/mysqld.pid -nt /etc/mysql/mariadb.conf.d/90-openstack.cnf
      enable: {around: true, at: N@haproxy, timeout: 10m, run: pool ready galera "$FORMUP_NODE"}

procedures:
  backup:
    description: Fetches a consistent dump of OpenStack's databases
    params:
      to:
        description: Where to put the dump. By default a new file in backups/, named by the time.
        command: date -u +backups/openstack-%Y%m%dT%H%M%SZ.sql.gz
    tasks:
      dump:
        once: true
        run: |
          umask 077
          names=$(mariadb -Ne 'SHOW DATABASES' | grep -Evx 'mysql|sys|(information|performance)_schema')
          mariadb-dump --single-transaction --databases $names | gzip > /var/backups/openstack.part
          mv /var/backups/openstack.part /var/backups/openstack.sql.gz
      keep:
        once: true
        fetch: {"{{ params.to }}": /var/backups/openstack.sql.gz}

  recover:
    description: Starts Galera after all members have stopped, from the one that has the latest write
    tasks:
      confirm:
        run: |
          if mariadb -Ne "SHOW STATUS LIKE 'wsrep_cluster_status'" | grep -q '[[:space:]]Primary'; then
            echo "Galera is running here. The other members join it by 'systemctl start mariadb'."; exit 1
          fi
      stop:
        needs: confirm
        systemd: {mariadb: {state: stopped, enabled: true}}
      # After a crash only InnoDB's log knows how far a member got.
      position:
        needs: stop
        sudo: mysql
        run: |
          last=$(galera_recovery | sed -En 's/^--wsrep.start.position=[^:]*:(-?[0-9]+).*/\1/p' | grep .)
          printf %020d "$last" > "$FORMUP_OUTPUTS/last"    # Outputs are text, and compare as such.
        outputs: [last]
      found:
        when: node.name == (tasks.position.nodes.items() | max(attribute='1.last'))[0]
        run: |
          find /var/lib/mysql -maxdepth 1 -name grastate.dat -exec sed -i '/^safe_to_bootstrap/s/0/1/' {} +
          galera_new_cluster
      # A crashed member may hold a write that its position lacks, so the others take a whole copy.
      forget:
        needs: found
        unless: systemctl is-active mariadb || exit 1
        run: rm -f /var/lib/mysql/grastate.dat
      join:
        rollout: {window: 1}
        systemd: mariadb
        check: *synced
