name: shop
params:
  certificate: {file: tls.crt}
  key: {file: tls.key, secret: true}
  public_key: {file: ops.pub}
aws:
  region: us-east-1
  tags: {team: ops}
  vpc: {cidr: 10.1.0.0/16, zones: 2}
  ssh_from: [192.0.2.0/24]
  security_groups:
    web: {ingress: [{from: vpc, ports: [80, 8000-8099]}, {from: vpc, protocol: icmp}]}
    shared: {kubernetes: true}
  key_pairs:
    ops: {public_key: "{{ params.public_key }}"}
  buckets:
    logs: {versioning: true}
  iam_roles:
    app:
      buckets: logs
      statements: [{Effect: Allow, Action: "ec2:DescribeInstances", Resource: "*"}]
  certificates:
    api: {certificate: "{{ params.certificate }}", key: "{{ params.key }}"}
  load_balancers:
    outer:
      scheme: internet-facing
      from: 0.0.0.0/0
      idle_timeout: 400
      listeners: [80, {port: 443, target_port: 8443, certificate: api, proxy_protocol: true}]
      health_check: {path: /ready, interval: 10}
  images:
    debian: {owner: self, name: "debian-12-*"}
    baked:
      base: ami-014a3b6cf31ea394c
      instance_type: t3.small
      revision: "1"
      root_volume: {size: 10}
      encrypt: true
      tasks:
        install:
          files:
            /srv/version: {content: "1"}
        prepare: {run: echo prepared}
roles:
  app:
    nodes:
      aws:
        count: 1
        max: 3
        image: ami-014a3b6cf31ea394c
        instance_type: m5.large
        key_pair: ops
        iam_role: app
        security_groups: [web]
        load_balancers: [outer]
        root_volume: {size: 20}
        volumes: {/dev/sdb: {size: 100, encrypted: false}}
        public_ip: false
        user_data: "#cloud-config\n"
        revision: "1"
        tags: {tier: app}
  spare:
    nodes:
      pool: {count: 0, rack: a}
tasks:
  hello:
    role: app
    inputs: {bucket: "{{ aws.buckets.logs.name }}"}
    run: echo "hello $bucket"
    teardown: echo leaving
outputs:
  bucket: "{{ aws.buckets.logs.name }}"
  image: "{{ aws.images.baked.id }}"
