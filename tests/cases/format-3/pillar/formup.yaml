name: shop
roles:
  db: {nodes: [db1]}
  web: {nodes: [web1]}
tasks:
  states: {salt: {states: [motd], pillar: pillar}}
