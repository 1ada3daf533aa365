params:
  port: 5432
data: {store: {engine: small}}
tasks:
  start:
    inputs: {port: "{{ params.port }}", engine: "{{ node.data.store.engine }}", zone: "{{ node.data.zone }}"}
    run: echo "$engine store on $port in $zone"
