step on far1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: a8076d3d28d21e02012b20eaf7dbf75409a62771
  input endpoint: e4d3aa034c45a2525f7f2fdbb062d8e5fe5a03c4
  input password: 6f5806de0a144ccdf2df3a64362c8515ef8cd97e
  input token: 0104d94acdcd53db4a2c3ce9a7635d59d3cb4ac7
  settings of the config: cd5c908ebbe60c9da72be9142d9273ecaa504c22
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
wait on (signals):
  count: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  handle: 2eedae2a4ab94656ecb9308908232e4f9b5e9fac
