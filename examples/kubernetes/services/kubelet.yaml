description: >-
  The kubelet and kube-proxy. They follow the control plane, and one worker at a time is drained for it.

vars:
  unit: |
    [Unit]
    After=network-online.target containerd.service
    Wants=network-online.target
    [Install]
    WantedBy=multi-user.target
    [Service]
    Restart=always
    RestartSec=2

tasks:
  # The last thing that happens to a worker that leaves, once its kubelet cannot register it again.
  member:
    needs: apiserver.upgrade
    idempotent: true
    teardown:
      at: {primary: apiserver}
      run: test -n "$FORMUP_DESTROY" || kubectl delete node "$FORMUP_NODE" --ignore-not-found

  upgrade:
    needs: apiserver.upgrade
    rollout: {window: 1}
    tasks:
      drain: {around: true, at: {primary: apiserver}, idempotent: true, run: drain "$FORMUP_NODE"}

      kubeconfig:
        for_each: [kubelet, proxy]
        inputs: {identity: "{{ each.key }}_tls", server: "{{ vars.api }}"}
        files: {"/etc/kubernetes/{{ each.key }}.conf": {template: kubeconfig.j2}}

      config:
        files:
          /etc/kubernetes/kubelet.yaml:
            yaml:
              apiVersion: kubelet.config.k8s.io/v1beta1
              kind: KubeletConfiguration
              authentication: {x509: {clientCAFile: "{{ services.kubelet_tls.vars.ca }}"}}
              tlsCertFile: "{{ services.kubelet_tls.vars.certificate }}"
              tlsPrivateKeyFile: "{{ services.kubelet_tls.vars.key }}"
              cgroupDriver: "{{ 'cgroupfs' if params.nested else 'systemd' }}"
              failSwapOn: "{{ not params.nested }}"
          /etc/kubernetes/proxy.yaml:
            yaml:
              apiVersion: kubeproxy.config.k8s.io/v1alpha1
              kind: KubeProxyConfiguration
              clientConnection: {kubeconfig: /etc/kubernetes/proxy.conf}
              hostnameOverride: "{{ node.name }}"
              clusterCIDR: "{{ params.pod_network }}"
              conntrack: "{{ {'maxPerCore': 0} if params.nested else {} }}"

      restart:
        watch: [kubeconfig, config, kubelet_tls.install, proxy_tls.install]
        inputs: {programs: "{{ vars.programs }}"}
        systemd:
          kubelet:
            unit: |
              {{ vars.unit -}}
              ExecStart={{ vars.programs }}/kubelet --config=/etc/kubernetes/kubelet.yaml \
                --kubeconfig=/etc/kubernetes/kubelet.conf --hostname-override={{ node.name }} --node-ip={{ node.address }}
          kube-proxy:
            unit: |
              {{ vars.unit -}}
              ExecStart={{ vars.programs }}/kube-proxy --config=/etc/kubernetes/proxy.yaml
        # The API has heard from this very release, and kube-proxy has written its rules.
        check:
          timeout: 2m
          run: |
            known=$("$programs/kubectl" --kubeconfig /etc/kubernetes/kubelet.conf get node "$FORMUP_NODE" \
              -o 'jsonpath={.status.nodeInfo.kubeletVersion}')
            test "Kubernetes $known" = "$("$programs/kubelet" --version)"
            curl --fail --fail-early --silent --show-error --noproxy '*' 127.0.0.1:10248/healthz 127.0.0.1:10256/livez

      enable: {around: true, at: {primary: apiserver}, idempotent: true, run: kubectl uncordon "$FORMUP_NODE"}
