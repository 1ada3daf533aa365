base:
  '*': [common]
  'db*': [db]
