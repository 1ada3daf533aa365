- hosts: db
  serial: 1
  roles: [db]
