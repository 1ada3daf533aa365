# Kubernetes on bare Debian machines: three control-plane nodes behind one address, and two workers.
# README.md says what it is fit for. Log in as root, or as a user who may sudo.
#
#   formup apply -P version=1.33.4 -P sha256=...     sets it up
#   formup outputs kubeconfig --show-secrets         prints an administrator's kubeconfig
#   formup apply -P version=1.34.3 -P sha256=...     upgrades the control plane, and then each worker
#
# Add a worker to the list, and it joins. Take one out, and it is drained and removed.
name: kubernetes

params:
  version: {type: string, description: "The release, such as 1.34.3"}
  sha256: {type: string, description: The checksum of its kubernetes-server archive}
  url: {default: "", description: "Where that archive is, if not at its makers'"}
  address: {default: 192.0.2.100, description: "The API's own address, in the control nodes' network"}
  pod_network: 10.244.0.0/16
  service_network: 10.96.0.0/16
  nested: {default: false, description: "The nodes are containers, and cannot set their kernel up"}

vars:
  archive: "{{ params.url or 'https://dl.k8s.io/v' ~ params.version ~ '/kubernetes-server-linux-amd64.tar.gz' }}"
  programs: "/opt/kubernetes/{{ params.version }}/server/bin"
  api: "https://{{ params.address }}:6443"
  interface: "{% for name, addresses in node.facts.interfaces.items() if node.address in addresses %}{{ name }}{% endfor %}"
  # Pods reach the API at the first address of the services' network.
  api_names: ["{{ params.address }}", "{{ params.service_network | regex_replace('0/.*', '1') }}", kubernetes.default.svc]

nodes:
  node1: {address: 192.0.2.11}
  node2: {address: 192.0.2.12}
  node3: {address: 192.0.2.13}
  node4: {address: 192.0.2.14}
  node5: {address: 192.0.2.15}

roles:
  control:
    nodes: ["node[1:3]"]
    sudo: true
    services:
      # etcd has an authority of its own, so that no other certificate of the cluster opens it.
      - {use: &tls ../services/tls.yaml, as: etcd_tls}
      - {use: ../services/etcd.yaml, params: {tls: etcd_tls}}
      - {use: ../services/haproxy.yaml, params: {pools: [apiserver], address: "{{ params.address }}"}}
      - {use: ../services/keepalived.yaml, params: {interface: "{{ vars.interface }}"}}
      - {use: *tls, as: cluster_tls, params: {also_for: "{{ vars.api_names }}"}}
      - {use: *tls, as: store_tls, params: {signed_by: etcd_tls, subject: /CN=kube-apiserver}}
      - {use: *tls, as: admin_tls, params: {signed_by: cluster_tls, subject: "/O=system:masters/CN={{ node.name }}"}}
      - {use: *tls, as: manager_tls, params: {signed_by: cluster_tls, subject: "/CN=system:kube-controller-manager"}}
      - {use: *tls, as: scheduler_tls, params: {signed_by: cluster_tls, subject: "/CN=system:kube-scheduler"}}
      - release
      - apiserver
  worker:
    nodes: ["node[4:5]"]
    sudo: true
    services:
      - {use: *tls, as: kubelet_tls, params: {signed_by: cluster_tls, subject: "/O=system:nodes/CN=system:node:{{ node.name }}"}}
      - {use: *tls, as: proxy_tls, params: {signed_by: cluster_tls, subject: "/CN=system:kube-proxy"}}
      - release
      - containerd
      - kubelet

include: [network.yaml]

tasks:
  # The programs of the release before go when nothing runs them any more.
  tidy:
    needs: network
    watch: release.download
    files: {/opt/kubernetes: {directory: true, purge: true}}

  # To renew this certificate, which lasts a year: formup apply --force administrator
  administrator:
    once: true
    at: localhost
    inputs:
      authority: "{{ services.cluster_tls.vars.authority }}"
      authority_key: "{{ tasks['cluster_tls.authority'].primary.key }}"
    run: |
      #!/bin/bash -e
      openssl req -x509 -CA <(echo "$authority") -CAkey <(echo "$authority_key") -days 365 \
        -subj /O=system:masters/CN=administrator -addext basicConstraints=CA:false \
        -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -keyout "$FORMUP_OUTPUTS/key" -out "$FORMUP_OUTPUTS/certificate"
    outputs: {key: {secret: true}, certificate: {}}

outputs:
  api: "{{ vars.api }}"
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: default
    contexts: [{name: default, context: {cluster: default, user: default}}]
    clusters:
      - name: default
        cluster:
          server: {{ vars.api }}
          certificate-authority-data: {{ services.cluster_tls.vars.authority | b64encode }}
    users:
      - name: default
        user:
          client-certificate-data: {{ tasks.administrator.primary.certificate | b64encode }}
          client-key-data: {{ tasks.administrator.primary.key | b64encode }}
