roles:
  db: {nodes: {local: 2}}
  web: {nodes: {local: 1}}
nodes:
  db1: {address: 127.0.0.1, data: {zone: a}}
  db2: {address: 127.0.0.2, data: {zone: b}}
  web1: {address: 127.0.0.3}
