ports: {80: http}
db_password: not-a-real-one
