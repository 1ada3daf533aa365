name: shop
roles:
  app: {nodes: {local: 1}}
tasks:
  entries:
    files:
      data: {directory: true, mode: "0750", purge: true}
      current: {link: app-2}
      app.ini: {ini: {debug: false, database: {hosts: [a, b], bare: null}}}
      app.yaml: {yaml: {hosts: [a, "no"], text: "two\nlines\n"}, validate: test -s "$FILE"}
      hosts: {block: 192.0.2.10 api}
      first: {content: x, replace: false}
      app-2:
        url: https://example.org/app-2.tgz
        sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
        extract: true
        strip: 1
  save:
    unless: "false"
    fetch: {"backups/{{ node.name }}.rdb": dump.rdb}
