# A durable server that only this machine can reach, with the sample tables loaded.
#
#   docker compose up --detach
#   docker compose run --rm trainer
#
# compose.secure.yaml adds TLS and tokens. See docs/operations.md.

x-client: &client
  image: ${TENSORTABLE_IMAGE:-tensortable}
  pull_policy: never
  entrypoint: []
  # A shell that is process 1 would ignore SIGTERM.
  init: true
  environment:
    TENSORTABLE_ADDRESS: server:7433
  # The image's health check and volume are for a server.
  healthcheck:
    disable: true
  tmpfs: [/var/lib/tensortable]
  depends_on: [server]

services:
  server:
    image: ${TENSORTABLE_IMAGE:-tensortable}
    build:
      context: ..
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.11-slim-bookworm}
    environment:
      # Without TLS and tokens, whoever reaches the port can read, change and delete everything.
      TENSORTABLE_INSECURE: "1"
      TENSORTABLE_DIRECT_LISTEN: 0.0.0.0:${TENSORTABLE_DIRECT_PORT:-8433}
    ports:
      - 127.0.0.1:${TENSORTABLE_PORT:-7433}:7433
      # The same number on both sides, as clients on the host and in containers are told one port.
      - 127.0.0.1:${TENSORTABLE_DIRECT_PORT:-8433}:${TENSORTABLE_DIRECT_PORT:-8433}
    volumes:
      - data:/var/lib/tensortable
    restart: unless-stopped
    # Calls in progress get 8 seconds.
    stop_grace_period: 15s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # Runs at every `up`, and exits. --if-absent leaves alone whatever has the name by then.
  loader:
    <<: *client
    volumes:
      - ../examples/sample:/tables:ro
    command:
      - sh
      - -ec
      - |
        tensortable wait --timeout 600
        tensortable load vocab /tables/vocab.txt --if-absent

  # Stands for your own job, which waits for its tables whoever loads them.
  trainer:
    <<: *client
    profiles: [example]
    command:
      - sh
      - -ec
      - |
        tensortable wait vocab --timeout 600
        tensortable find vocab tea cocoa

volumes:
  data:
