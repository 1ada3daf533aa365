name: shop
params:
  api_token: {env: SHOP_TOKEN}
  licence: made-up-licence
roles:
  app:
    nodes: {local: 1}
    data: {db_password: made-up-datum, port: 80, queue: "amqp://shop:made-up-in-url@queue/"}
tasks:
  register:
    once: true
    inputs: {word: "{{ params.api_token }}"}
    run: echo "with $word"
  config:
    files:
      app.conf: {content: "port = {{ node.data.port }}\npassword = {{ node.data.db_password }}\n"}
  connect:
    inputs: {url: "{{ node.data.queue }}", licence: "{{ params.licence }}"}
    run: echo "to $url under $licence"; printf %s "$url" > "$FORMUP_OUTPUTS/url"
    outputs: [url]
    teardown: echo "from $url"
  follow:
    inputs: {url: "{{ tasks.connect.here.url }}"}
    watch: [config]
    run: echo following
