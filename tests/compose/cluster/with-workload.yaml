services:
  client:
    volumes:
      - ${WORKLOAD_FOLDER}:/workload:ro

networks:
  default:
    # Or the name of a node that is down would be looked up outside.
    internal: true
