base on app1:
  packages: 8333ca799eb6cb892ecf6b1664dab7e03f54688c
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
bridge on app1:
  modules: 3bfff2585066e0a9f96bbde61be25b49a0676253
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
owner on app1:
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
  users: 7679cb337c397276c3f381125f62caee50898055
tune on app1:
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
  sysctl: 7b8f183ac32524b0df0359e845810e828b66a172
up on app1:
  sudo: 4813494d137e1631bba301d5acab6e7bb7aa74ce
  systemd: ba51b0b03d721972e368854cb60cb56c8b0a6794
