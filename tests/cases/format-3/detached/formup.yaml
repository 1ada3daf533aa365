name: shop
nodes:
  db1: {transport: local, address: 127.0.0.1}
tasks:
  migrate:
    run: |
      touch started
      timeout 10 sh -c "until test -e go; do sleep 0.1; done"
      echo migrated
      printf 42 > "$FORMUP_OUTPUTS/rows"
    outputs: [rows]
outputs:
  rows: "{{ tasks.migrate.primary.rows }}"
