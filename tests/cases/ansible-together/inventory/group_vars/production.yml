size: of production
ansible_python_interpreter: /usr/bin/python3
db_password: "{{ lookup('password', inventory_dir + '/credentials/db length=12') }}"
