name: shop
roles:
  app: {nodes: {local: 1}}
tasks:
  misread: {containers: misread/compose.yaml, inputs: {SITE: shop.example}}
  refused: {containers: refused/compose.yaml}
