import asyncio
import time

import pytest

from tensortable_server.cluster.node import Node


@pytest.mark.parametrize("turns", range(3))
def test_a_node_stops_just_as_a_change_wakes_its_maintenance(start, monkeypatch, turns):
    """Before Python 3.12, asyncio.wait_for loses a cancellation at one of these turns."""
    nodes, _ = start(1)
    real = Node.leave

    async def leave(node):
        node.etcd_catalog._notify_waiters()
        for _ in range(turns):
            await asyncio.sleep(0)
        async with asyncio.timeout(10):
            await real(node)

    monkeypatch.setattr(Node, "leave", leave)
    time.sleep(0.3)
    nodes.servers[0].stop()
    assert "stopped" in repr(nodes.servers[0])
