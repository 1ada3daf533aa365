entries on app1:
  file app-2: 2326a9884f5d93b531c1d3d0de5b042c42d5129b
  file app.ini: 873e7d82a637aedd514227d8418e7c1619d0df72
  file app.yaml: da8b67a6547d3a200f2ae13000ea7ad00ed082bf
  file current: 8486e625c17737f85129cc2447bf08633dc12983
  file data: c5f1ecbf94da192aa024f24a9728c3176eea9a76
  file first: 2d711642b726b04401627ca9fbac32f5c8530fb1
  file hosts: 5401f9200149f25811a7465ee1ddf7edaa56d60c
  settings of app-2: 33efb802d2c9cda91b9816f33bddc07490c16c5f
  settings of data: bd721017d67945037fc0f51a20afc44812e0bf99
  settings of first: 48451dd0662ea703e1e6c32838db6d3cf9691193
  settings of hosts: ebe597ad00a67f75afaeb517349f091acff6dc02
save on app1:
  fetch backups/{{ node.name }}.rdb: ed461bf199a931dd73bffe11fca7e8a7f2aec42a
