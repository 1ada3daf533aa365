# A small cluster on local nodes: folders on this machine, which need no SSH and no root.
#
#   formup plan       what would run, and why
#   formup apply      run it; run it again and nothing happens
#   formup destroy    take it down
#
# For real machines, list them by the names that ssh knows: nodes: ["web[1:2]"]

name: NAME # the stack's, wherever this folder is copied to

params:
  greeting: hello # try: formup plan -P greeting=hi

roles:
  db:
    nodes: {local: 1}
  web:
    nodes: {local: 2}

tasks:
  database:
    role: db
    run: |
      echo "creating the database on $FORMUP_NODE"
      date +%s > database
      cp database "$FORMUP_OUTPUTS/id"
    outputs: [id]
    teardown: rm -f database

  config:
    role: web
    files:
      app.conf:
        # Reading an output makes this task wait for the unit that reports it.
        content: |
          greeting = {{ params.greeting }}
          database = {{ tasks.database.primary.id }} at {{ roles.db.primary.address }}

  restart:
    role: web
    watch: [config]
    run: cp app.conf running.conf && cat running.conf
    check: cmp app.conf running.conf
    teardown: rm -f app.conf running.conf

outputs:
  web: "{{ roles.web.nodes | map(attribute='address') | list }}"
