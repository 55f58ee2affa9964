"""A node's process, whose calls to the other nodes go through proxies, with any planted bugs."""

import logging
import math

from tensortable_server.cluster.peers import Peers
from tensortable_server.replication import timing
from tensortable_server.replication.primary import Primary
from tensortable_testing import _serve


def early_acknowledgement():
    """A primary answers a write without waiting for its followers."""

    async def committed(self):
        return True

    Primary.committed = committed


def long_leases():
    """No bug. By default a lease has ended before any takeover, so only a longer one is awaited."""
    timing.LEASE, timing.PROMISE = 3 * timing.LEASE, 3 * timing.PROMISE


def missing_lease_wait():
    """A new primary serves while the old one's lease lasts."""
    activate = Primary._activate
    Primary._activate = lambda self, promised_until: activate(self, -math.inf)


def serve(address, data_dir, cluster, routes, plants):
    """`routes` has the address to dial for each other node's. `plants` name the functions above."""
    logging.basicConfig(level=logging.INFO, format="%(created).2f %(message)s")
    channel = Peers._channel
    Peers._channel = lambda self, target: channel(self, routes.get(target, target))
    for plant in plants:
        globals()[plant]()
    _serve.serve(address, cluster, data_dir=data_dir, direct_listen="127.0.0.1:0")
