ansible on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: a47c7a18eaf22c64554e359552b6a70ca064d077
  input word: 8f434346648f6b96df89dda901c5176b10a6d839
  settings of the config: 657b3a3a4e564a14eec57ebeab5262c9c921fec4
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
apply-config on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 1ef495be5dfb46fa34ac519def5254edaafdaa5a
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 8261ae02d0af102c6f9f544c4880bd29ba422f56
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
component on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: cd64a32c17ade46a5ac0c66d60831e3cd5b96c81
  settings of the config: eeaa1e8409c9da6f6c11cf8d68db2c6872a268c7
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
docker-cmd on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: b00e8cc8bfc4433b3dd169e7e02cfd5fc8aebd10
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 6a2476ec8a2aaa1d637e986ef4b68b00e211a4c8
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
docker-compose on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: ebc6f2558305c4b7e78332bb94fea43eac26ca31
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 08153430bca676431c9944b61ffdc1a39f48ea1b
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
foreign on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: bc9cfee52b3cdfd3566b4a2f415c282e60749e77
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 4fb9b180e0f28448974af551c12aa898a0baa644
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
hiera on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: c8be2441b2456f1e03e70d77de299b937ad84c51
  input word: 8f434346648f6b96df89dda901c5176b10a6d839
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: ce4c7f5f7b95c18cd3c2a2e3eb2c00b98b2d85d6
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
json-file on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 0ff20ee228a209c36d708900576c230f86bc5195
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 537476a4a8e665a750f01b66931c794b88c0b50d
  signal_transport: 1e221d877b5baf6151287a5d062038d1472e28a1
os-apply-config on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 8f7e352ef954b54bda80d66625255096d0f51a3b
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: 6ab138205c5a97635032e72d494c00471b5d5ed4
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
puppet on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 09adca0ea2881fab109c200dcfbbad6f985ea007
  input word: 8f434346648f6b96df89dda901c5176b10a6d839
  settings of the config: 3769bc926c58d3d160f3ffb47f1297e5332e02d8
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
salt on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 0228e6c58d1afafc44903cb9777cc3289ee9e3f7
  input word: 8f434346648f6b96df89dda901c5176b10a6d839
  settings of the config: b6002b010e9a6345535a5ed6bb653d33fbdf8d2b
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
script on node1:
  actions: 2350d9067dbf4a7b1a582b2d73dd32d5e5adf143
  config: 84b1eceddb9bf58bff7c9360ee31e57d7e0065f4
  input greeting: 8f434346648f6b96df89dda901c5176b10a6d839
  input map: 4978ff42d8c0a558e92262905744353bcdf8fa37
  input password: d033ba9b812d8879d4c96c2757ed7e4e87c7edb0
  input random: 0c931a702079c8dd77ff913648be470971cc1f1f
  input size: 4e07408562bedb8b60ce05c1decfe3ad16b72230
  input stack: 45e33236638436c81cbb844d8fb5cebfad6aec5a
  metadata: 32ba2551452ab37469d7ee25f812d6b2ef9a0135
  name: 231bf89d726826891c1578a8ffe06ad898e70eca
  settings of the config: 5616c3b4e2db3410477af340917b07ba3b0fb58c
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
step/everywhere/first on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: f311b025e49db3acdcd5c1c75acea8f338101762
  settings of the config: f08a4795b45c2878c14480862df96e64a1c5ce05
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
ungrouped on node1:
  actions: 5afe9cb7d80a46c12eea12c37314f99abfff86d0
  config: 0035557b1afcdf9e8258ff4514352aef65d081f6
  input_key: f38616657324333b13f051d9f44d44637730df80
  input_values_validate: a1a0dd643ad00b0aaf8b56213648c826e940f02d
  settings of the config: bfae9e3fe9b8a173a0c5d470ff3ef29e6cba8310
  signal_transport: 35fc971fa77d94a91bbdca4e676a7f97da321b2a
