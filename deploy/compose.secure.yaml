# TLS and tokens. docs/operations.md says how to make the files and the two tokens.
#
#   echo COMPOSE_FILE=compose.yaml:compose.secure.yaml >> .env
#   docker compose up --detach
#
# Folders are mounted, not files, so that a file that is replaced is seen without a restart.

services:
  server:
    environment:
      TENSORTABLE_INSECURE: "0"
      TENSORTABLE_TLS_CERT: /secrets/cert.pem
      TENSORTABLE_TLS_KEY: /secrets/key.pem
      TENSORTABLE_TOKENS: /secrets/tokens
    volumes:
      - ${TENSORTABLE_SECRETS:-./secrets}/server:/secrets:ro

  loader:
    environment:
      TENSORTABLE_TLS_CA: /secrets/ca.pem
      TENSORTABLE_TOKEN: ${LOADER_TOKEN:?set it to a token that may write}
    volumes:
      - ${TENSORTABLE_SECRETS:-./secrets}/client:/secrets:ro

  trainer:
    environment:
      TENSORTABLE_TLS_CA: /secrets/ca.pem
      TENSORTABLE_TOKEN: ${TRAINER_TOKEN:?set it to a token that may read}
    volumes:
      - ${TENSORTABLE_SECRETS:-./secrets}/client:/secrets:ro
