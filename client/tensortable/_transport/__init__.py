"""Connections to servers: tunnels, deadlines, retries, pins and forks. It knows no shards."""
