bootstrap on db1:
  input password: d033ba9b812d8879d4c96c2757ed7e4e87c7edb0
  script: d252a985df6c02779b4674d9026def6403f3b4b4
config on web1:
  file app.conf: 6b76150039b5ed6eb078d885af1e7b371409f740
  file assets: (directory)
  file assets/bin: (directory)
  file assets/bin/hello: bfdeaeb08cffb6a36438bcd12dda25417e3cdd36f1e7e482a2849d539225288bx
  file assets/issue: (link to motd)
  file assets/motd: 0e90e1aa36481e399939d32680dab2005c299f2bb9c3ba6b151ac0cc821fec7a
  file cookie: b88e52d5c3b54743a82fefb425294f6923539df7
  file hidden: 044446e5d9f601f5599fefdbc45a47fdc41ac74b
  file licence: 81c898c69b55c00d75859fc43b8b3cdf6dcb5e513020727f8dbf59fccbe81fc8
  file motd: 0e90e1aa36481e399939d32680dab2005c299f2bb9c3ba6b151ac0cc821fec7a
  file old.conf: 2c75aeb99fe903e81a6dbcc483329a9c9044b97b
  file settings.json: 018fc8c195dd5f4256ab3b51a6060e1d78fce8ff
  file {{ node.data.conf }}.conf: 090db994cb6885dcf4d29f7355ebc2559e8a0a0f
  settings of app.conf: 0a87645c030e0f02d12aa6ae235d9ed029df1be6
  settings of assets: 73cccbc5ee12e0951ce4b427cc07cf77e7c29a6c
  settings of {{ node.data.conf }}.conf: 915c1aabf18f5e414b186467affcc5037cd741fd
hosts on db1:
  line: 29eafad40b50a97fe2ff5adf8f18cebeaa965b4e
hosts on db2:
  line: 2ab014fbffd26457621ed02382a929bd51df210f
hosts on web1:
  line: e2fd761c1c019419cb007e49b4674d194087a1d0
migrate on db1:
  env LEVEL: 4e07408562bedb8b60ce05c1decfe3ad16b72230
  input limits: c9b21ac99288f966b448d84efc4fc345ba525501
  input members: 00176838adb636a00ff91756e096b0ae76cb1679
  input token: d6ac39efacf33359c76bf4bc3f9291bc802fcba9
  script: 7cf3475106f6fe2f4859652926ee0a1d9e7fbc58
release on db1:
  input version: d4735e3a265e16eee03f59718b9b5d03019c07d8
release on db2:
  input version: d4735e3a265e16eee03f59718b9b5d03019c07d8
release.serve on db1:
  input long: 0d4e2ca9e9cbced7a7a5380eb29e1a3783b9b6d0
  input sealed: 8045eaccd236d676c82c349e3372df1f81800ca0
  input version: d4735e3a265e16eee03f59718b9b5d03019c07d8
  script: df98096adc5c87efa9e8d6e723570e4f3c2baad6
release.serve on db2:
  input long: 0d4e2ca9e9cbced7a7a5380eb29e1a3783b9b6d0
  input sealed: 8045eaccd236d676c82c349e3372df1f81800ca0
  input version: d4735e3a265e16eee03f59718b9b5d03019c07d8
  script: df98096adc5c87efa9e8d6e723570e4f3c2baad6
restart on web1:
  script: a9e3d9c7fdb75ff6083e2f19e2a5395bbf7e91f7
store.start on db1:
  input engine: 81db8ebbbbc69c6c6ad4a6aa92b76e0c08af547d
  input port: 4aeb7ad6d5d37a041c4c5ce6562bf9e3caf05a42
  input zone: ca978112ca1bbdcafac231b39a23dc4da786eff8
  script: 51990557a907dd824ff6cd0d7d4b1cddaff06723
store.start on db2:
  input engine: 81db8ebbbbc69c6c6ad4a6aa92b76e0c08af547d
  input port: 4aeb7ad6d5d37a041c4c5ce6562bf9e3caf05a42
  input zone: 3e23e8160039594a33894f6564e1b1348bbd7a00
  script: 51990557a907dd824ff6cd0d7d4b1cddaff06723
