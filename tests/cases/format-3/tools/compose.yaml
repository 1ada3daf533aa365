name: metrics
services:
  prepare:
    image: localhost/busybox:${TAG}
    command: "true"
    network_mode: none
  collect:
    image: localhost/busybox:${TAG}
    command: sleep 1000
    environment: {INTERVAL: "10"}
    volumes: ["data:/data", "./static:/static:ro"]
    depends_on: {prepare: {condition: service_completed_successfully}}
volumes:
  data:
