description: The primary first and then the rest, and a client that succeeds at its second try.

tasks:
  deploy:
    step: 2
    when: node in nodes(params.scope)
    env: {record: "{{ params.record }}"}
    tasks:
      server:
        rollout: {primary: first}
        run: echo "keystone.server $FORMUP_NODE" >> "$record"
      client:
        only: primary
        needs: [server]
        retries: 2
        delay: 0.1
        run: |
          echo "keystone.client $FORMUP_NODE" >> "$record"
          test -e tried || { touch tried; exit 1; }
