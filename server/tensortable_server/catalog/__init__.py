"""Names, pins and leases: everything that refers to a resource."""
