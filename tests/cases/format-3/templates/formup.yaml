name: shop
params: {wait: 30}
roles:
  app: {nodes: {local: 1}}
tasks:
  page:
    files:
      busy.http: {content: "HTTP/1.1 503 Busy\r\nRetry-After: {{ params.wait }}\r\n\r\n"}
  config:
    files:
      app.conf: {template: app.conf.j2}
  greet:
    inputs: {line: "HELO {{ node.name }}\r\n"}
    run: printf %s "$line" > greeting
