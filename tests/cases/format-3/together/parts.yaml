inline on (localhost):
  ansible: b805d8f8dc8308e9fbb703f8b07f8aaadd05b071
  files: a8d5ad60371dd7a2b35ba9b80d0bb224
  inventory: e6eef0128b2a8555a0974608833e46e27f1ba0e5
  nodes: 5a8ca04f422e27324a49535577f67002f7a95250
site on (localhost):
  ansible: 7a4f260feebeecdd21aa21a0116564fa6f42c6d7
  files: aa9ad5c19e65cf4ad48913d69af28b5a
  input own: f19522eeb0384308b2c5bd2316caa2561d0f852c
  input release: d4735e3a265e16eee03f59718b9b5d03019c07d8
  inventory: 2ae57d0f3d88a93b6dbdef5138c98491480716ae
  nodes: 3e03ae57585188b04bbb8cda263d34b879464ee0
