"""A write that was left in doubt is neither lost nor doubled by its retry."""

import asyncio
import contextlib

import numpy as np

import tensortable as tt
from tensortable._cluster.fan_out import FanOut
from tensortable_core.wire import methods
from tensortable_server.cluster.replica_peers import ReplicaPeers
from tensortable_server.replication.messages import Records
from tensortable_server.resources import writer
from tests.cluster.nodes.rig import KEYS
from tests.cluster.replication.rig import counts, crash
from tests.support.processes import wait_until


def test_a_write_that_ended_with_too_few_copies_applies_once_if_its_name_moves(rig, monkeypatch):
    table = counts(rig.client, shards=2, replicas=3)
    old, real, attempts = table.pin(), writer._apply_once_synced, []
    new = counts(rig.client, "next")

    async def lose_the_followers(planned, synced):
        await real(planned, synced)
        attempts.append(planned.resource)
        if len(attempts) == 2:
            await asyncio.to_thread(rig.client.publish, {"counts": new})
            writer._leave_in_doubt(planned, tt.UnavailableError("it has 1", "TOO_FEW_REPLICAS"))

    monkeypatch.setattr(writer, "_apply_once_synced", lose_the_followers)
    with contextlib.suppress(tt.UnavailableError):
        table.add(KEYS, np.ones_like(KEYS))
    assert set(old.find(KEYS).tolist()) == {1}


def test_a_replaced_primary_does_not_acknowledge_a_write_that_only_it_stored(rig, monkeypatch):
    table = counts(rig.client, replicas=3)
    rig.wait_for_copies(3)
    primary, try_once, frozen = rig.holders()[0], FanOut.try_once, []
    (journal,) = rig.folder(primary).glob("resources/*/*.journal")
    size, send, tails = journal.stat().st_size, ReplicaPeers.send, []

    async def lose_records(peers, node, request, timeout):
        if isinstance(request.entry, Records):
            raise tt.UnavailableError("it is lost", "UNREACHABLE")
        return await send(peers, node, request, timeout)

    def freeze_after_an_attempt(fan_out, node_calls, deadline):
        if frozen or node_calls[0].call.method is not methods.ADD:
            return try_once(fan_out, node_calls, deadline)
        frozen.append(True)
        with monkeypatch.context() as patch:
            patch.setattr(ReplicaPeers, "send", lose_records)
            node_calls[0].timeout = 0.3
            try_once(fan_out, node_calls, deadline)
            wait_until(lambda: journal.stat().st_size > size, "the primary's own sync")
            tails.append(journal.read_bytes())
            crash(primary)
        # A process that is killed takes nothing back.
        journal.write_bytes(tails[0])
        with tt.connect(",".join(it.address for it in rig.nodes.servers)) as other:
            other.open_table("counts").find(KEYS)
            other.open_table("counts").configure(replicas=2)
        wait_until(lambda: len(rig.shards()[0].followers) == 1, "the old primary to be dropped")
        primary.start()
        node_calls[0].timeout = None
        return try_once(fan_out, node_calls, deadline)

    monkeypatch.setattr(FanOut, "try_once", freeze_after_an_attempt)
    monkeypatch.setattr("tensortable._cluster.failover._SILENCE_SECONDS", 600)
    table.add(KEYS, KEYS, timeout=60)
    assert np.array_equal(table.find(KEYS), KEYS)
