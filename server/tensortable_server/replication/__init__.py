"""The protocol that keeps a mutable shard's replicas the same. It does no I/O of its own."""
