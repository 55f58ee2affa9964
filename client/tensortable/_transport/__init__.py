"""What runs the plans: streams, deadlines, retries, the lease, and forks."""
