description: The programs of one release of Kubernetes. They are fetched before any node is drained.

tasks:
  tools:
    packages: [ca-certificates, conntrack, curl, iptables]

  download:
    retries: 2
    files:
      "/opt/kubernetes/{{ params.version }}": {url: "{{ vars.archive }}", sha256: "{{ params.sha256 }}", extract: true, strip: 1}
