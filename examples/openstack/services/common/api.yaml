# What every OpenStack API has: a database, a configuration, a pool at the balancers, and a restart
# that drops no request. A service that includes this gives a task `schema`, and these `vars`:
#
#   packages, units, databases     lists of names
#   port, path                     where it answers on each node
#   file, config                   the path and the sections of its own configuration
#   uwsgi                          the files of the units that run under uWSGI
#   needs                          the tasks to wait for before it starts
params:
  password: {generate: 32}
  settings: {default: {}}

vars:
  pool:
    port: "{{ vars.port }}"
    listen: "{{ 13000 + vars.port % 1000 }}"    # Debian's units listen on every address.
    tls: true
    options:
      - mode http
      - balance {{ vars.balance | default('roundrobin') }}
      - option http-server-close
      - option httpchk GET /
      - http-request set-header X-Forwarded-Proto https
    server: inter 10s downinter 1s
  url: "https://{{ params.address }}:{{ vars.pool.listen }}{{ vars.path }}"
  database: >-
    mysql+pymysql://{{ service.name }}:{{ params.password | urlencode }}@{{ services.galera.vars.endpoint }}
  credentials:
    auth_type: password
    auth_url: "{{ services.keystone.vars.url }}"
    username: "{{ service.name }}"
    password: "{{ params.password }}"
    project_name: service
    user_domain_name: Default
    project_domain_name: Default
  connection:
    connection: "{{ vars.database }}/{{ service.name }}"
    connection_recycle_time: "{{ services.galera.vars.connection_life }}"
  common:
    database: "{{ vars.connection }}"
    keystone_authtoken: >-
      {{ vars.credentials | combine({'www_authenticate_uri': services.keystone.vars.url,
         'memcached_servers': services.memcached.vars.servers, 'service_token_roles_required': true}) }}
    oslo_concurrency: {lock_path: "/var/lock/{{ service.name }}"}
    oslo_middleware: {enable_proxy_headers_parsing: true}

tasks:
  install:
    packages: {install: [curl, python3-memcache, python3-pymysql, "{{ vars.packages }}"], start: false, recommends: false}

  databases:
    needs: galera.serve
    only: primary
    at: {primary: galera}
    inputs:
      user: "{{ service.name }}"
      password: "{{ params.password | b64encode }}"
      databases: "{{ vars.databases | join(' ') }}"
    run: |
      mariadb <<END
        SET @login = CONCAT('$user IDENTIFIED BY ', QUOTE(FROM_BASE64('$password')));
        EXECUTE IMMEDIATE CONCAT('CREATE USER IF NOT EXISTS ', @login);
        EXECUTE IMMEDIATE CONCAT('ALTER USER ', @login);
      END
      for name in $databases; do
        mariadb -e "CREATE DATABASE IF NOT EXISTS $name CHARACTER SET utf8; GRANT ALL ON $name.* TO $user"
      done

  config:
    tasks:
      settings:
        files:
          "{{ vars.file }}":
            ini: "{{ vars.common | combine(vars.config, params.settings, recursive=true) }}"
            owner: root
            group: "{{ service.name }}"
            mode: "0640"
      # Debian runs most APIs on 32 threads a process, where one that uses eventlet can hang for good.
      workers:
        for_each: "{{ vars.uwsgi }}"
        files:
          "/etc/{{ service.name }}/{{ each.value }}-uwsgi.ini":
            block: |
              processes = {{ params.workers }}
              threads = 1

  serve:
    needs: [schema, trust, memcached.serve, "{{ vars.needs }}"]
    rollout: {window: 1}
    inputs: {pool: "{{ service.name }}", port: "{{ vars.port }}"}
    tasks:
      drain: {around: true, at: N@haproxy, timeout: 10m, run: pool drain "$pool" "$FORMUP_NODE"}
      restart:
        watch: [install, config]
        inputs: {units: "{{ vars.units | join(' ') }}"}
        systemd: "{{ vars.units }}"
        check: {run: 'curl -fsS --noproxy "*" "http://$FORMUP_ADDRESS:$port/"', timeout: 5m}
        teardown: systemctl disable --now $units
      enable: {around: true, at: N@haproxy, timeout: 2m, run: pool ready "$pool" "$FORMUP_NODE"}
