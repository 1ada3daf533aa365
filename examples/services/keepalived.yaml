description: >-
  One address that stays with a node on which HAProxy runs. The nodes must share a network that
  carries multicast, so adding one changes nothing on the others.

params:
  address: {type: string, description: A free address in the nodes' network}
  router_id: {default: 51, description: It must differ from that of any other VRRP router there.}
  interface: {default: "", description: "By default, that of the default route"}

tasks:
  install:
    packages: {install: [keepalived, iputils-ping, procps], start: false, recommends: false}

  config:
    files:
      /etc/keepalived/keepalived.conf:
        content: |
          global_defs {
              enable_script_security
              script_user root
          }
          vrrp_script haproxy {
              script "/usr/bin/systemctl is-active --quiet haproxy"
              interval 1
              timeout 10
          }
          vrrp_instance {{ service.name }} {
              interface {{ params.interface or node.facts.default_interface }}
              virtual_router_id {{ params.router_id }}
              # A node that comes back does not take the address, which would cut connections.
              nopreempt
              virtual_ipaddress {
                  {{ params.address }}
              }
              track_script {
                  haproxy
              }
          }

  serve:
    needs: haproxy.serve
    watch: config
    rollout: {window: 1}
    inputs: {address: "{{ params.address }}"}
    systemd: {keepalived: {on_change: reload}}
    check: ping -c 1 -W 1 "$address"
    teardown: systemctl disable --now keepalived
