description: >-
  The API server, the controller manager and the scheduler. One node at a time is taken out of the
  balancers and restarted.

vars:
  pool: {port: 6443, options: [option httpchk GET /readyz], server: check-ssl verify none}
  # The other two speak to the API server beside them, which is never older than they are.
  own: "https://{{ node.address }}:6443"
  networks: "{{ params.pod_network }} {{ params.service_network }}"
  unit: |
    [Unit]
    After=network-online.target
    Wants=network-online.target
    [Install]
    WantedBy=multi-user.target
    [Service]
    User=kube
    Restart=always
    RestartSec=2

tasks:
  # It signs the tokens of all service accounts.
  signing_key:
    once: true
    at: localhost
    run: openssl ecparam -name prime256v1 -genkey -noout > "$FORMUP_OUTPUTS/key"
    outputs: {key: {secret: true}}

  user:
    users: {kube: {system: true, groups: [ssl-cert]}}

  # What an API server has stored cannot be read by an older one, nor by one that is two releases newer.
  # And pods and services keep the addresses that they have.
  is_possible:
    inputs: {wanted: "{{ params.version.split('.')[1] }}", wanted_networks: "{{ vars.networks }}"}
    idempotent: true
    run: |
      test -e /etc/kubernetes/running || exit 0
      read -r running networks < /etc/kubernetes/running
      case $((wanted - running)) in
        0 | 1) ;;
        *) echo "This cluster runs 1.$running. Give a version of that or of 1.$((running + 1))."; exit 1 ;;
      esac
      test "$networks" = "$wanted_networks" || { echo "This cluster's networks must stay $networks."; exit 1; }

  upgrade:
    needs: [is_possible, etcd.serve, keepalived.serve]
    rollout: {window: 1}
    tasks:
      # Watches never end by themselves. The API server ends them in good order as it stops.
      drain: {around: true, at: N@haproxy, idempotent: true, run: pool drain apiserver "$FORMUP_NODE" 1}

      kubeconfig:
        for_each: [admin, manager, scheduler]
        inputs: {identity: "{{ each.key }}_tls", server: "{{ vars.api if each.key == 'admin' else vars.own }}"}
        files: {"/etc/kubernetes/{{ each.key }}.conf": {template: kubeconfig.j2}}

      tools:
        files:
          /usr/local/bin/drain: {source: drain, mode: "0755"}
          /usr/local/bin/kubectl:
            mode: "0755"
            content: |
              #!/bin/sh
              KUBECONFIG=${KUBECONFIG:-/etc/kubernetes/admin.conf} exec {{ vars.programs }}/kubectl "$@"

      keys:
        files:
          /etc/kubernetes/signing.key: {content: "{{ tasks.signing_key.primary.key }}\n", owner: kube}
        teardown: rm -f /etc/kubernetes/signing.key

      restart:
        watch: [kubeconfig, keys, cluster_tls.install, store_tls.install, admin_tls.install, manager_tls.install, scheduler_tls.install]
        timeout: 5m
        systemd:
          kube-apiserver:
            unit: |
              {{ vars.unit -}}
              {% set serving, store, admin = services.cluster_tls.vars, services.store_tls.vars, services.admin_tls.vars -%}
              Type=notify
              TimeoutStartSec=3min
              LimitNOFILE=65536
              ExecStart={{ vars.programs }}/kube-apiserver \
                --bind-address={{ node.address }} --advertise-address={{ node.address }} \
                --tls-cert-file={{ serving.certificate }} --tls-private-key-file={{ serving.key }} \
                --client-ca-file={{ serving.ca }} --authorization-mode=Node,RBAC \
                --enable-admission-plugins=NodeRestriction --allow-privileged \
                --etcd-servers={{ services.etcd.vars.endpoints }} --etcd-cafile={{ store.ca }} \
                --etcd-certfile={{ store.certificate }} --etcd-keyfile={{ store.key }} \
                --kubelet-certificate-authority={{ serving.ca }} --kubelet-preferred-address-types=InternalIP \
                --kubelet-client-certificate={{ admin.certificate }} --kubelet-client-key={{ admin.key }} \
                --service-account-issuer=https://kubernetes.default.svc \
                --service-account-key-file=/etc/kubernetes/signing.key \
                --service-account-signing-key-file=/etc/kubernetes/signing.key \
                --service-cluster-ip-range={{ params.service_network }} --enable-aggregator-routing \
                --shutdown-watch-termination-grace-period=5s
          kube-controller-manager:
            unit: |
              {{ vars.unit -}}
              ExecStart={{ vars.programs }}/kube-controller-manager \
                --kubeconfig=/etc/kubernetes/manager.conf --bind-address=127.0.0.1 \
                --root-ca-file={{ services.cluster_tls.vars.ca }} --use-service-account-credentials \
                --service-account-private-key-file=/etc/kubernetes/signing.key \
                --allocate-node-cidrs --cluster-cidr={{ params.pod_network }} \
                --service-cluster-ip-range={{ params.service_network }}
          kube-scheduler:
            unit: |
              {{ vars.unit -}}
              ExecStart={{ vars.programs }}/kube-scheduler \
                --kubeconfig=/etc/kubernetes/scheduler.conf --bind-address=127.0.0.1
        check:
          timeout: 2m
          run: |
            for url in "$FORMUP_ADDRESS:6443/readyz" 127.0.0.1:10257/healthz 127.0.0.1:10259/healthz; do
              curl --fail --silent --show-error --insecure --noproxy '*' "https://$url"
            done

      running:
        files: {/etc/kubernetes/running: {content: "{{ params.version.split('.')[1] }} {{ vars.networks }}\n"}}
        teardown: rm -f /etc/kubernetes/running

      enable: {around: true, at: N@haproxy, idempotent: true, timeout: 1m, run: pool ready apiserver "$FORMUP_NODE"}
