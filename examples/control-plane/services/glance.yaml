tasks:
  server:
    step: 3
    when: node in nodes(params.scope)
    rollout: {primary: first}
    env: {record: "{{ params.record }}"}
    run: echo "glance.server $FORMUP_NODE" >> "$record"
