name: shop
params:
  password: {secret: true, generate: 16}
aws:
  region: us-east-1
  buckets: {assets: {}}
roles:
  db: {nodes: {local: 2}}
  app:
    nodes:
      aws: {count: 1, instance_type: m5.large, image: ami-12345678}
  far: {nodes: [far1], site: oslo}
nodes:
  db1: {address: 127.0.0.1}
  db2: {address: 127.0.0.1}
tasks:
  serve:
    role: db
    rollout: {window: 1}
    inputs: {long: "{{ 'x' * 300 }}", sealed: "{{ params.password * 20 }}"}
    run: echo serving
    teardown: echo "$FORMUP_NODE ${#long} ${#sealed}"
