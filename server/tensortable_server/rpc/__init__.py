"""From gRPC calls to the catalog and the resources, and back."""
