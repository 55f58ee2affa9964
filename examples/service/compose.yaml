# The service and a durable server, which only this machine can reach. See docs/testing.md.
#
#   docker compose up --detach
#   python publish.py

services:
  server:
    image: ${TENSORTABLE_IMAGE:-tensortable}
    pull_policy: never
    environment:
      # Without TLS and tokens, whoever reaches the port can read, change and delete everything.
      TENSORTABLE_INSECURE: "1"
      TENSORTABLE_DIRECT_LISTEN: 0.0.0.0:${TENSORTABLE_DIRECT_PORT:-8433}
    ports:
      - 127.0.0.1:${TENSORTABLE_PORT:-7433}:7433
      - 127.0.0.1:${TENSORTABLE_DIRECT_PORT:-8433}:${TENSORTABLE_DIRECT_PORT:-8433}
    volumes:
      - data:/var/lib/tensortable

  service:
    build:
      context: .
      args:
        TENSORTABLE_IMAGE: ${TENSORTABLE_IMAGE:-tensortable}
    init: true
    environment:
      TENSORTABLE_ADDRESS: server:7433
      TENSORTABLE_CONTAINER: ${TENSORTABLE_CONTAINER:-default}
    ports:
      - 127.0.0.1:${SERVICE_PORT:-8000}:8000
    depends_on: [server]

volumes:
  data:
