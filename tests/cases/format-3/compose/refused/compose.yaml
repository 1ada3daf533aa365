services:
  web: {image: "localhost/web:1", env_file: web.env}
