"""A server as one node of a cluster, whose catalog is in etcd."""
