tasks:
  server:
    step: 4
    when: node in nodes(params.scope)
    rollout: {primary: first}
    env: {record: "{{ params.record }}"}
    run: echo "designate.server $FORMUP_NODE" >> "$record"
