ansible-role on node1:
  ansible: f83a5e5f96093c177bc885429e466b2207d4c63b
  files: 3c414ca4926287a86e4aecabd85301b7
  inventory: 357b54920e188cc7b6beb2a05b1020cb3ea3883c
as-user on node1:
  script: 68e6147f6155d0a09e8ad6ae16fd7c39a9ffc1b6
  sudo: a172cedcae47474b615c54d510a5d84a8dea3032
code on node1:
  code: 8c5e7d35fba175583cbe8c089853c0863e1c6a70
  hiera: e6b83f1038c0ad240e83c712d617640437789184
  input word: 2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c
  modules in modules: d4657ef7705594b83c836a716905f2fd
  puppet: ca963dc19099d9d6d091c0fe14eaacf06ef70c05
composed on node1:
  container metrics-collect-1: 18ca92cebcab4bccc7b01e3883a83b9b59a251a9
  container metrics-prepare-1: aaee9c77fc9a939cb8fbf94796ccbca4365be785
  files in ./static: 336cb991d38dd97c06e37d8cf51b8b2b
  input TAG: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  networks: 92781f13f6a13f3a8fa3072e4c0d28de4efe42e9
hello on node1:
  input kernel: 4828e60247c1636f57b7446a314e7f599c12b53d
  script: c3cf47994da9806f4aba4fcc93328240b0615786
inline-tasks on node1:
  ansible: 3ebf53ecfd23ac22f04d355554265875bb9f337a
  files: 5ac813d42f445fedf2ed081d1d262f21
  inventory: 357b54920e188cc7b6beb2a05b1020cb3ea3883c
kept-data on node1:
  file hiera/kept-data.d/datadir1: (directory)
  file hiera/kept-data.d/datadir1/common.yaml: 50f02f03494fb489f51db2c20b609114d676c2fda62dd0bf7f121b9b14e18cbe
  file hiera/kept-data.d/hiera.yaml: feb41fe89792bfd3ae8254bfad70d675adb46058
  settings of hiera/kept-data.d/datadir1: 85f31a3b3d6dc0dee0a8142aa2a18f3ce858c3c1
  settings of hiera/kept-data.d/hiera.yaml: 85f31a3b3d6dc0dee0a8142aa2a18f3ce858c3c1
listed on node1:
  container migrate: c8ff0d84ca04bb33de188b1cabf13972de858238
  container warm: 2fd2d04f5223e2b6ad3c82697bfcf278c34aa214
  container web: 744b0af9f641dc3de260cf0604d1f36fd776624f
  files in ./static: 336cb991d38dd97c06e37d8cf51b8b2b
manifest on node1:
  hiera: 7a3f655e516b7941a9052a4ae5da55c7864fb44b
  manifest: 4a0a9714b7870ebc2e8b19a91e4878a7
  modules in modules: d4657ef7705594b83c836a716905f2fd
  puppet: 8dd38c0b5707d2778168e498cfd913ec4aafa6b1
own-data on node1:
  file hiera/own-data.d/data/cluster.json: a8bfd2c620e37fc5b97ed439225d0932901d2341
  file hiera/own-data.d/hiera.yaml: 778d6c14166e8e0567c8375adef4bad3f0db40bb
  file hiera/own-data.d/source: (directory)
  file hiera/own-data.d/source/common.yaml: 50f02f03494fb489f51db2c20b609114d676c2fda62dd0bf7f121b9b14e18cbe
  settings of hiera/own-data.d/data/cluster.json: 85f31a3b3d6dc0dee0a8142aa2a18f3ce858c3c1
  settings of hiera/own-data.d/hiera.yaml: 85f31a3b3d6dc0dee0a8142aa2a18f3ce858c3c1
  settings of hiera/own-data.d/source: 85f31a3b3d6dc0dee0a8142aa2a18f3ce858c3c1
owned on node1:
  file /srv/app/app.conf: ceec29214e3e78374a938152afad1ee11e246ac2
  settings of /srv/app/app.conf: ab7be16c3ef13c227256d8459f2344c0ff286784
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
playbook on node1:
  ansible: 644c80252e842e68a2dda68c097e470753bd7a9a
  files: 28b393f7c373544d48e172a75ea8613a
  input greeting: 2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c
  inventory: 357b54920e188cc7b6beb2a05b1020cb3ea3883c
  vault_password: d033ba9b812d8879d4c96c2757ed7e4e87c7edb0
restart on node1:
  reboot: 8fd53a53d19c65d7ea28f10bf834f451618887e2
restart-by-command on node1:
  reboot: f82e4b955ac45e70f5b1677a5ff0e3605f3af37d
states on node1:
  input word: 2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c
  node data: 6c6e2c6b149c3d521e7795b84625031642c42874
  pillar in pillar: 1757fad2705fdd09dc60966acb82c146
  roles: 0b8c9b5617ae3852726ffaa87e4b6b014097bc97
  salt: 428e689e6020787fd3f9ad573efa80d3148a35c9
  states in salt: 3330b3f43e2e3f3408dd670ef9b7c78f
task-file on node1:
  ansible: d3878e47724e03ff1af6aa055fd3d3cf3008f7db
  files: 726e8f5f4eeb42bdd3c99551f706aa6c
  inventory: 357b54920e188cc7b6beb2a05b1020cb3ea3883c
user on node1:
  script: 550eaf1ae5b7843afb12adab592b13d05bc3de38
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
