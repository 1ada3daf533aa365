name: shop
params:
  version: "1"
  password: {secret: true, file: password.txt}
  cookie: {generate: 16}
roles:
  db: {services: [store]}
  web: {data: {conf: site}}
tasks:
  bootstrap:
    role: db
    once: true
    inputs: {password: "{{ params.password }}"}
    run: |
      printf cluster-7 > "$FORMUP_OUTPUTS/id"
      printf join-with-this > "$FORMUP_OUTPUTS/token"
    outputs: {id: {}, token: {secret: true}}

  config:
    role: web
    files:
      app.conf: {template: app.conf.j2, mode: "0640"}
      "{{ node.data.conf }}.conf": {content: "id = {{ tasks.bootstrap.primary.id }}\n"}
      cookie: {content: "{{ params.cookie }}"}
      hidden: {content: nobody may see this, secret: true}
      settings.json: {json: {port: 8080, debug: false, title: Café, zones: [a, b]}}
      motd: {source: assets/motd}
      licence: {source: licence.txt, secret: true}
      assets: {source: assets, mode: "0644"}
      old.conf: {absent: true}

  hosts:
    line: {path: hosts, text: "{{ node.address }} {{ node.name }}"}
    outputs: [count]

  migrate:
    role: db
    only: primary
    script: migrate.sh
    env: {LEVEL: 3}
    inputs:
      token: "{{ tasks.bootstrap.primary.token }}"
      members: "{{ roles.db.nodes | map(attribute='address') | list }}"
      limits: {ratio: 0.5, strict: true, spare: null, title: Café}

  release:
    role: db
    needs: [migrate]
    rollout: {window: 1}
    inputs: {version: "{{ params.version }}"}
    check: "true"
    teardown: echo "closing $version"
    tasks:
      serve:
        inputs: {long: "{{ 'x' * 300 }}", sealed: "{{ params.cookie * 20 }}"}
        run: echo "serving $version"
        teardown: echo "leaving $FORMUP_NODE ${#long} ${#sealed}"

  restart:
    role: web
    watch: [config]
    run: echo restarting
outputs:
  id: "{{ tasks.bootstrap.primary.id }}"
  version: "{{ params.version }}"
  token: "{{ tasks.bootstrap.primary.token }}"
  cookie: "{{ params.cookie }}"
