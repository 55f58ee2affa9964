# A server that reaches its limits soon.
services:
  server:
    mem_limit: 512m
    memswap_limit: 512m
    environment:
      TENSORTABLE_LEASE_SECONDS: "3"
