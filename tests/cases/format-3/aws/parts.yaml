aws.buckets.logs on (aws):
  name: ffc9f87e2b18a557f7a119581f7da6ae1d00a942
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
  versioning: b5bea41b6c623f7c09f1bf24dcae58ebab3c0cdd
aws.builders.baked on (aws): {}
aws.certificates.api on (aws):
  certificate: 1a04c78546e26cd8fdb70388d37be30515c7e7c3
  key: b9d0daadb4f94309d7963056d919ca4e46ce534f
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.cutover.app on (aws): {}
aws.groups.app on (aws):
  count: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  generation: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  image: 6f74b52b8927f793d29bb43209695e9f8a08a071
  instance_profile: 24ec341287aa5387c582d3213fc31969400b85fb
  instance_type: baa340ebf41ed65c12eb5ff51f66a88d9e636c0c
  key_name: 9bff6fedbae799de849e41ec58b56b2a81fcc7f2
  load_balancers: 30e58347037a61abed59f4276f5b1e54775024e4
  max: 4e07408562bedb8b60ce05c1decfe3ad16b72230
  min: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  public_ip: fcbcf165908dd18a9e49f7ff27810176db8e9f63
  public_key: 1101f30fe1095b2dd52d1e281e8fd4ef96b23594
  revision: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  root_volume: 82033bf3b1245b13b22d4a52c00cb1aefecc6d1b
  security_groups: bebfed72e8af995005ebd1330c0373505940d45f
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
  tag tier: a172cedcae47474b615c54d510a5d84a8dea3032
  termination_policy: 5752ed3b71f58d0ba9deea85c945949e2d41e0b0
  user_data: 88c95955b024402aa9572b663f7eeb134f01343b
  volumes: 7c8a50c8c5b3c394c9d5097f8400111bf0b61813
  zones: d4735e3a265e16eee03f59718b9b5d03019c07d8
aws.iam_roles.app on (aws):
  buckets: 8572463c437db95d86a44ded777838d487fb5969
  name: 24ec341287aa5387c582d3213fc31969400b85fb
  statements: d54c5aad6d261fff5f0d0eb61f1b3050a515160e
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.images.baked on (aws):
  base: 6f74b52b8927f793d29bb43209695e9f8a08a071
  encrypt: b5bea41b6c623f7c09f1bf24dcae58ebab3c0cdd
  'install: file /srv/version': 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  'prepare: script': d46c0c8a879e80370be54762eacceedc72c5c571
  revision: 6b86b273ff34fce19d6b804eff5a3f5747ada4ea
  root_volume: 988e0674e5d26a45d67da6c37b6debe41f889aa1
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
  tasks: 61adc732e81f156140d0b3827f36f70178b19c94
aws.ingress on (aws):
  cluster: b61a5dfe480c8de7a10da71d4edfd06383e0c523
  outer-balancer: 7c8047e9b61432312d6cc43db66ea46e9eb2b25b
  web: ae439cad2dbab45b5f6e16099f639b86e43dae85
aws.key_pairs.ops on (aws):
  name: 9bff6fedbae799de849e41ec58b56b2a81fcc7f2
  public_key: 1101f30fe1095b2dd52d1e281e8fd4ef96b23594
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.load_balancers.outer on (aws):
  health_check: 3a613d871be29e9f9e43ef212ac95cee237dc56b
  idle_timeout: 26d228663f13a88592a12d16cf9587caab0388b2
  listeners: aa74b647771eb02209e45cd195f4fb6cb2a1e3c5
  name: 0e202677655df00f6f8e0fad57dcc7e28701efd4
  scheme: e053368fb22bff338030e1e78092e5244c4a2905
  security_groups: 758dace6c304d79d35e92b879b870bd7933b3d8e
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
  zones: d4735e3a265e16eee03f59718b9b5d03019c07d8
aws.retire.app on (aws): {}
aws.security_groups.cluster on (aws):
  name: 8e358c4465092385f9807a25222286a5bf873145
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.security_groups.outer-balancer on (aws):
  name: ae4017eaa2ed0a36e33a67a3334e868b7d0645c9
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.security_groups.shared on (aws):
  kubernetes: b5bea41b6c623f7c09f1bf24dcae58ebab3c0cdd
  name: b48ec7bcf240fe2a22080214f2945917428ba5aa
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag kubernetes.io/cluster/shop: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.security_groups.web on (aws):
  name: f211d9c9e2083e10e2f567dad255114615ece2dd
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
aws.vpc on (aws):
  cidr: 061bb4c1d9b2c615d1590e4a591e09898d281a92
  tag clusterid: 8d9001d32c6a703d95921a77115050f33dd823d3
  tag team: a92c36e66a25ee99ff862faa8e87987be6c7cd13
  zones: d4735e3a265e16eee03f59718b9b5d03019c07d8
hello on i-d70cb04f3834e23c9:
  input bucket: 97642cbb2c97c5207c7575974c6de7e43eebd261
  script: 364472564dbc6ffc900a854b70b163267ef7f83d
pool.spare on (pool):
  pool: 9268da2e785989789ed5d377d03e49f669f232c1
