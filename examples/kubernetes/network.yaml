# The pod network. Kubernetes gives each worker a range of it, and every node has a route to each range.
# So all nodes must share one Ethernet.
tasks:
  network:
    tasks:
      range:
        role: worker
        needs: kubelet.upgrade
        at: {primary: apiserver}
        inputs: {life: "{{ tasks['kubelet_tls.request'].here.request | hash }}"}    # A rebuilt node gets another.
        run: |
          kubectl wait "node/$FORMUP_NODE" --for 'jsonpath={.spec.podCIDR}' --timeout 2m
          kubectl get node "$FORMUP_NODE" -o 'jsonpath={.spec.podCIDR}' > "$FORMUP_OUTPUTS/range"
        idempotent: true
        outputs: [range]

      # The route to a worker that leaves stays until a reboot, since its pods serve until it is drained.
      script:
        files:
          /usr/local/sbin/pod-routes:
            mode: "0755"
            content: |
              #!/bin/sh -e
              {%- for other in roles.worker.nodes if other != node %}
              ip route replace {{ tasks.range.nodes[other.name].range }} via {{ other.address }} dev {{ vars.interface }} onlink
              {%- endfor %}
              leaving='POSTROUTING -t nat -s {{ params.pod_network }} ! -d {{ params.pod_network }} -j MASQUERADE'
              iptables -w -C $leaving || iptables -w -A $leaving

      # It sets them again and again, since the kernel drops a route when its link goes down.
      routes:
        watch: script
        systemd:
          pod-routes:
            unit: |
              [Unit]
              After=network-online.target
              Wants=network-online.target
              Before=kubelet.service
              [Service]
              ExecStartPre=/usr/local/sbin/pod-routes
              ExecStart=sh -ec 'while sleep 10; do /usr/local/sbin/pod-routes; done'
              Restart=always
              RestartSec=2
              [Install]
              WantedBy=multi-user.target

      # A worker is ready once it has this file, and so takes no pod that the others cannot reach.
      bridge:
        role: worker
        needs: routes
        files:
          /etc/cni/net.d/10-pods.conflist:
            json:
              cniVersion: 1.0.0
              name: pods
              plugins:
                - type: bridge
                  isDefaultGateway: true
                  hairpinMode: true
                  ipam: {type: host-local, subnet: "{{ tasks.range.here.range }}"}
                - {type: portmap, capabilities: {portMappings: true}}

      # Teardowns go in reverse, so this is the first thing that happens to a worker that leaves.
      ready:
        role: worker
        at: {primary: apiserver}
        run: kubectl wait "node/$FORMUP_NODE" --for condition=Ready --timeout 2m
        idempotent: true
        teardown: test -n "$FORMUP_DESTROY" || drain "$FORMUP_NODE"
