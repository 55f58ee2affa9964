"""The keys in etcd, below the cluster's prefix."""

HEAD = "head"
ETCD_LOG = "etcd-log"
RESTORE = "restore"
NAMES = "names/"
RESOURCES = "resources/"
LEASES = "leases/"
PINS = "pins/"
REVOKED = "revoked/"
RECEIPTS = "receipts/"
HEARTBEATS = "heartbeats/"
NODES = "nodes/"
UP = "up/"
NAME_LEASES = "name-leases/"


def name(container: str, name: str = "") -> str:
    # No container has a colon in it.
    return f"{NAMES}{container}:{name}"


def pin(lease: str, number: int) -> str:
    return f"{PINS}{lease}/{number}"
