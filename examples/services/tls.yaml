description: >-
  A private certificate authority, and a certificate from it for each node. A node's key never leaves
  it, and the authority's key is a secret of the state. The group ssl-cert may read the keys.

params:
  days: 825

vars:
  # It holds ca.pem, node.pem and node.pem.key.
  directory: "/etc/tls/{{ service.name }}"
  authority: "{{ tasks.authority.primary.certificate }}"

tasks:
  authority:
    once: true
    at: localhost
    inputs: {name: "{{ service.name }}"}
    run: |
      openssl req -x509 -days 7300 -subj "/CN=$name" -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -addext keyUsage=critical,keyCertSign -keyout "$FORMUP_OUTPUTS/key" -out "$FORMUP_OUTPUTS/certificate"
    outputs: {key: {secret: true}, certificate: {}}

  tools:
    packages: [openssl, ssl-cert]

  request:
    inputs: {directory: "{{ vars.directory }}"}
    run: |
      install -d "$directory"; cd "$directory"
      test -s node.pem.key || openssl ecparam -name prime256v1 -genkey -noout |
        install -m 640 -g ssl-cert /dev/stdin node.pem.key
      openssl req -new -key node.pem.key -subj "/CN=$FORMUP_NODE" > "$FORMUP_OUTPUTS/request"
    outputs: [request]
    teardown: rm -rf "$directory"

  # To renew the certificates: formup apply --force NAME.sign
  sign:
    at: localhost
    inputs:
      request: "{{ tasks.request.here.request }}"
      names: "{{ 'IP' if node.address | regex_search('^[0-9.]+$|:') else 'DNS' }}:{{ node.address }}"
      days: "{{ params.days }}"
      authority: "{{ vars.authority }}"
      key: "{{ tasks.authority.primary.key }}"
    run: |
      #!/bin/bash -e
      openssl x509 -req -in <(echo "$request") -CA <(echo "$authority") -CAkey <(echo "$key") -days "$days" \
        -set_serial "0x$(openssl rand -hex 16)" -extfile <(echo "subjectAltName=$names") > "$FORMUP_OUTPUTS/certificate"
    outputs: [certificate]

  install:
    files:
      "{{ vars.directory }}/ca.pem": {content: "{{ vars.authority }}\n"}
      "{{ vars.directory }}/node.pem": {content: "{{ tasks.sign.here.certificate }}\n"}
