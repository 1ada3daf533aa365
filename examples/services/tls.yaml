description: >-
  A private certificate authority, and a certificate from it for each node. A node's key never leaves
  it, and the authority's key is a secret of the state. The group ssl-cert may read the keys.

params:
  days: 825
  subject: {default: "", description: "Such as /O=admins/CN=ann. By default, the node's name."}
  also_for: {default: [], description: Names and addresses besides the node's own}
  signed_by: {default: "", description: "Another use of this service, whose authority this one shares"}

vars:
  directory: "/etc/tls/{{ service.name }}"
  ca: "{{ vars.directory }}/ca.pem"
  certificate: "{{ vars.directory }}/node.pem"
  key: "{{ vars.directory }}/node.pem.key"
  authority: "{{ tasks[(params.signed_by or service.name) ~ '.authority'].primary.certificate }}"

tasks:
  authority:
    when: not params.signed_by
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
      subject: "{{ params.subject or '/CN=' ~ node.name }}"
      names: >-
        {% for name in ([node.address] + params.also_for) | unique -%}
        {{ 'IP' if name | regex_search('^[0-9.]+$|:') else 'DNS' }}:{{ name }}{{ ',' if not loop.last }}
        {%- endfor %}
      days: "{{ params.days }}"
      authority: "{{ vars.authority }}"
      key: "{{ tasks[(params.signed_by or service.name) ~ '.authority'].primary.key }}"
    run: |
      #!/bin/bash -e
      openssl x509 -req -in <(echo "$request") -CA <(echo "$authority") -CAkey <(echo "$key") -days "$days" -subj "$subject" \
        -set_serial "0x$(openssl rand -hex 16)" -extfile <(echo "subjectAltName=$names") > "$FORMUP_OUTPUTS/certificate"
    outputs: [certificate]

  install:
    files:
      "{{ vars.ca }}": {content: "{{ vars.authority }}\n"}
      "{{ vars.certificate }}": {content: "{{ tasks.sign.here.certificate }}\n"}
