# On top of compose.secure.yaml: clients need a certificate too.
services:
  server:
    environment:
      TENSORTABLE_TLS_CLIENT_CA: /secrets/client-ca.pem
