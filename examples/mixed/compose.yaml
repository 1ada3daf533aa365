services:
  agent:
    image: ${IMAGE}
    hostname: ${NODE}
    network_mode: host
    restart: always
    stop_grace_period: 1s
    volumes:
      - ./agent:/agent:ro
      - /var/lib/cloud/etc/agent.conf:/agent.conf:ro
      - /var/lib/cloud/run:/run/agent
    command: sh /agent
