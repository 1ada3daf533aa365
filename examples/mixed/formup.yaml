# Four tools in TripleO's pattern: prepare the hosts, give every node the data, and then go through
# numbered steps. In each, Puppet ends on all nodes before any container starts.
#
#     formup apply --nodes hosts.ini
#
# The hosts need ansible-core, Puppet, and Docker or Podman. The computes need Salt too.
name: mixed

params:
  image: busybox:stable
  port: 8774
  token: {generate: 24}

tasks:
  prepare:
    ansible: {role: host, gather_facts: false}

  data:
    hiera:
      source: hieradata
      hierarchy: [this_node, all_nodes, common]
      data:
        this_node:
          cloud::roles: "{{ node.roles }}"
        all_nodes:
          cloud::api: "{{ roles.controller.primary.address }}:{{ params.port }}"
          cloud::computes: "{{ roles.compute.nodes | map(attribute='name') | list }}"
          cloud::token: "{{ params.token }}"

  limits:
    role: compute
    salt: [limits]

  puppet1:
    step: 10
    puppet: {manifest: site.pp, inputs_as: hiera}
    inputs: {step: 1}

  containers1:
    step: 11
    role: controller
    containers:
      bootstrap:
        image: "{{ params.image }}"
        one_shot: true
        network: none
        volumes: [/var/lib/cloud:/cloud]
        command: [sh, -c, "cp /cloud/etc/computes /cloud/www/ && wc -l < /cloud/www/computes"]
      api:
        image: "{{ params.image }}"
        start_order: 1
        network: host
        restart: always
        options: [--stop-timeout=1]
        volumes: [/var/lib/cloud/www:/www:ro]
        command: "httpd -f -h /www -p {{ params.port }}"
    outputs: [bootstrap]

  puppet2:
    step: 20
    puppet: {manifest: site.pp, inputs_as: hiera}
    inputs: {step: 2}

  containers2:
    step: 21
    role: compute
    inputs:
      IMAGE: "{{ params.image }}"
      NODE: "{{ node.name }}"
    containers: compose.yaml
    check: test -s /var/lib/cloud/run/peers

outputs:
  computes: "{{ tasks.containers1.primary.bootstrap }}"
