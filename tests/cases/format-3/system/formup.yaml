name: shop
params: {port: 8080}
roles:
  app: {nodes: [app1], sudo: true}
tasks:
  base:
    packages:
      install: [curl, "redis-server=5:7.0.*", {telnet: absent}]
      hold: true
      start: false
      repositories:
        shop: {url: "https://example.org/deb", suite: stable, components: [main], key: /etc/shop.asc}
  owner:
    users:
      app: {system: true, uid: 900, home: /var/lib/app, group: shop, groups: [ssl-cert]}
      ann: {shell: /bin/bash, authorized_keys: ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ann"]}
      bob: {absent: true}
  bridge: {modules: [br-netfilter]}
  tune: {sysctl: {net.core.somaxconn: 1024, net/ipv4/ip_local_port_range: [2000, 3000]}}
  up:
    systemd:
      redis-server: {override: "[Service]\nNice=1", on_change: none}
      backup: {state: any}
      shop:
        unit: |
          [Service]
          ExecStart=/opt/shop --port {{ params.port }}
          [Install]
          WantedBy=multi-user.target
