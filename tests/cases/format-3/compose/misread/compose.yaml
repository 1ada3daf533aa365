services:
  db:
    image: localhost/db:1
    env_file: db.env
    environment: {URL: "${URL}", UMASK: 022}
    healthcheck: {test: [CMD, ready, --quiet]}
    stop_grace_period: 1.5m
    volumes: ["rows:/rows"]
    networks: [front, back]
volumes:
  rows:
networks:
  front:
  back:
