description: Debian's containerd. To restart it stops no container.

params:
  pause_image: {default: "", description: "The image of each pod's first container, if not containerd's own"}

tasks:
  install:
    packages: {install: [containerd, runc, containernetworking-plugins], start: false}

  modules:
    when: not params.nested
    modules: [overlay, br_netfilter]

  forwarding:
    sysctl: {net.ipv4.ip_forward: 1, net.bridge.bridge-nf-call-iptables: 1}

  config:
    files:
      /etc/containerd/config.toml:
        content: |
          version = 2
          [plugins."io.containerd.grpc.v1.cri"]
            {%- if params.pause_image %}
            sandbox_image = {{ params.pause_image | tojson }}
            {%- endif %}
            restrict_oom_score_adj = {{ params.nested }}
            disable_apparmor = {{ params.nested }}
            containerd.snapshotter = "{{ 'native' if params.nested else 'overlayfs' }}"
            cni.bin_dir = "/usr/lib/cni"
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
            containerd.runtimes.runc.options.SystemdCgroup = {{ not params.nested }}

  serve:
    watch: [config]
    rollout: {window: 1}
    timeout: 5m
    systemd: containerd
    # Pods outlive the kubelet, and their addresses would not suit another cluster.
    teardown: |
      systemctl start containerd
      # This fails for a container that containerd is removing by itself just then.
      until ctr -n k8s.io tasks list -q | xargs -r ctr -n k8s.io tasks remove --force; do sleep 1; done
      ctr -n k8s.io containers list -q | xargs -r ctr -n k8s.io containers remove
      systemctl disable --now containerd
      rm -rf /etc/cni/net.d/10-pods.conflist /var/lib/cni/networks/pods
      ! test -e /sys/class/net/cni0 || ip link delete cni0
