description: Images, as files. The first node takes all requests, and each copies what it lacks from the others.
include: common/api.yaml

params:
  mirror_password: {generate: 32}

vars:
  type: image
  packages: [glance-api, mariadb-client, rsync]
  units: [glance-api]
  uwsgi: []
  databases: [glance]
  needs: [keystone.catalog, mirror]
  balance: first
  port: 9292
  path: ""
  file: /etc/glance/glance-api.conf
  config:
    DEFAULT: {workers: "{{ params.workers }}", enabled_backends: "local:file"}
    glance_store: {default_backend: local}
    local: {filesystem_store_datadir: /var/lib/glance/images}
    paste_deploy: {flavor: keystone}

tasks:
  schema:
    needs: databases
    watch: install
    only: primary
    sudo: glance
    run: glance-manage db_sync

  mirror:
    needs: schema
    tasks:
      files:
        files:
          /usr/local/bin/glance-mirror: {source: files/glance-mirror, mode: "0755"}
          /etc/glance/mirror.env:
            content: |
              PEERS={{ service.nodes | map(attribute='address') | reject('eq', node.address) | join(' ') }}
              RSYNC_PASSWORD={{ params.mirror_password }}
              MYSQL_HOST={{ params.address }}
              MYSQL_TCP_PORT={{ services.galera.vars.pool.listen }}
              MYSQL_PWD={{ params.password }}
          /etc/glance/rsyncd.secrets: {content: "glance:{{ params.mirror_password }}\n", owner: glance}
          /etc/glance/rsyncd.conf:
            ini:
              port: 8873
              use chroot: false
              images: {path: /var/lib/glance/images, auth users: glance, secrets file: /etc/glance/rsyncd.secrets}
            secret: false
      units:
        systemd:
          glance-rsync:
            unit: |
              [Service]
              User=glance
              ExecStart=rsync --daemon --no-detach --config /etc/glance/rsyncd.conf
              Restart=on-failure
              [Install]
              WantedBy=multi-user.target
          glance-mirror:
            state: any
            unit: |
              [Unit]
              After=network-online.target
              Before=glance-api.service
              [Service]
              Type=oneshot
              User=glance
              EnvironmentFile=/etc/glance/mirror.env
              ExecStart=glance-mirror
          glance-mirror.timer:
            unit: |
              [Timer]
              OnActiveSec=0
              OnUnitInactiveSec=15
              AccuracySec=1
              [Install]
              WantedBy=timers.target
