"""The keys in etcd, below the cluster's prefix."""

HEAD = "head"
NAMES = "names/"
RESOURCES = "resources/"
LEASES = "leases/"
PINS = "pins/"
REVOKED = "revoked/"
RECEIPTS = "receipts/"
NODES = "nodes/"
UP = "up/"


def name(container: str, name: str = "") -> str:
    # No container has a colon in it.
    return f"{NAMES}{container}:{name}"


def pin(lease: str, number: int) -> str:
    return f"{PINS}{lease}/{number}"
