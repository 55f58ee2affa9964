# etcd and three durable nodes on one machine, with a sample table in replicated shards.
#
#   docker compose build
#   docker compose up --detach
#   docker compose run --rm client tensortable cluster status
#
# No port is published: clients join the default network. See docs/cluster-deployment.md.

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  image: ${TENSORTABLE_IMAGE:-tensortable}
  networks: [default, catalog]
  # Calls in progress get 8 seconds.
  stop_grace_period: 15s
  depends_on: [etcd]

x-node-variables: &node-variables
  # Without TLS and tokens, whoever reaches a node can read, change and delete everything.
  TENSORTABLE_INSECURE: "1"
  TENSORTABLE_DIRECT_LISTEN: 0.0.0.0:8433
  TENSORTABLE_ETCD: http://etcd:2379
  TENSORTABLE_DEFAULT_REPLICAS: "3"
  TENSORTABLE_LEASE_SECONDS: ${TENSORTABLE_LEASE_SECONDS:-30}

x-client: &client
  image: ${TENSORTABLE_IMAGE:-tensortable}
  pull_policy: never
  entrypoint: []
  # A shell that is process 1 would ignore SIGTERM.
  init: true
  environment:
    TENSORTABLE_ADDRESS: node-1:7433,node-2:7433,node-3:7433
  # The image's health check and volume are for a server.
  healthcheck:
    disable: true
  tmpfs: [/var/lib/tensortable]

services:
  etcd:
    <<: *confined
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
    command:
      - etcd
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    networks: [catalog]
    volumes:
      - etcd:/var/lib/etcd

  node-1:
    <<: *node
    # The others use the image that this builds.
    build:
      context: ../..
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.11-slim-bookworm}
    environment:
      <<: *node-variables
      TENSORTABLE_ADVERTISE: node-1:7433
    volumes:
      - node-1:/var/lib/tensortable

  node-2:
    <<: *node
    pull_policy: never
    environment:
      <<: *node-variables
      TENSORTABLE_ADVERTISE: node-2:7433
    volumes:
      - node-2:/var/lib/tensortable

  node-3:
    <<: *node
    pull_policy: never
    environment:
      <<: *node-variables
      TENSORTABLE_ADVERTISE: node-3:7433
    volumes:
      - node-3:/var/lib/tensortable

  # Runs at every `up`, and exits. --if-absent leaves alone whatever has the name by then.
  loader:
    <<: *client
    depends_on: [node-1, node-2, node-3]
    volumes:
      - ../../examples/sample:/tables:ro
    command:
      - sh
      - -ec
      # Shards go only to the nodes that are up, so it waits for each.
      - |
        for node in node-1 node-2 node-3; do
          tensortable wait --address $$node:7433 --timeout 600
        done
        tensortable load vocab /tables/vocab.txt --shards 3 --if-absent

  # For commands, and a pattern for your own jobs.
  client:
    <<: *client
    profiles: [example]
    command: [tensortable, cluster, status]

networks:
  # etcd asks for no password here, so only the nodes may reach it.
  catalog:
    internal: true

volumes:
  etcd:
  node-1:
  node-2:
  node-3:
