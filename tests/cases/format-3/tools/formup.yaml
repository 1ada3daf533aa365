name: shop
params:
  password: {generate: 16}
  vault: {secret: true, default: not-a-real-password}
roles:
  app:
    nodes: [node1]
    data: {motd: Welcome, db_password: not-a-real-one}
tasks:
  restart: {reboot: true}
  restart-by-command: {reboot: touch /srv/rebooting}
  hello:
    inputs: {kernel: "{{ node.facts.kernel }}"}
    run: echo "hello from $kernel"
  user:
    sudo: true
    run: useradd --no-log-init --create-home --base-dir /srv app
  as-user: {sudo: app, run: id -un}
  owned:
    sudo: true
    files:
      /srv/app/app.conf: {content: "{{ params.password }}", owner: app, group: app, mode: "0600"}

  playbook:
    inputs: {greeting: hello}
    ansible: {playbook: site.yml, skip_tags: [slow], vault_password: "{{ params.vault }}"}
  ansible-role:
    ansible: {role: motd, gather_facts: false, tags: [motd]}
  task-file:
    ansible: {tasks: roles/motd/tasks/main.yml, gather_facts: false, ship: [static]}
  inline-tasks:
    ansible:
      gather_facts: false
      tasks:
        - copy: {content: "{{ groups.app | join(',') }}", dest: /srv/members}

  kept-data: {hiera: hiera.yaml}
  own-data:
    hiera:
      source: hieradata
      hierarchy: [cluster, common]
      data:
        cluster: {shop::nodes: "{{ roles.app.nodes | map(attribute='name') | list }}"}
  manifest: {puppet: site.pp}
  code:
    inputs: {word: hello}
    puppet:
      code: "file { '/srv/word': content => lookup('word') }"
      inputs_as: hiera
      hiera: [own-data]
      skip_tags: [slow]

  states:
    inputs: {word: hello}
    salt: {states: [motd], pillar: pillar, exclude: [{id: slow}], config: {state_verbose: false}}

  listed:
    containers:
      migrate: {image: "localhost/busybox:1", one_shot: true, network: none, command: echo migrated}
      web:
        image: localhost/busybox:1
        start_order: 1
        network: none
        command: [sleep, "1000"]
        environment: {PASSWORD: "{{ params.password }}"}
        volumes: ["./static:/static:ro", "uploads:/uploads"]
        labels: {tier: web}
      warm: {exec: web, start_order: 2, command: cat /static/index.html}
  composed:
    inputs: {TAG: "1"}
    containers: compose.yaml
outputs:
  password: "{{ params.password }}"
