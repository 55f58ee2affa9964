"""An overloaded server sheds calls in a way that clients ride through."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensortable_core import limits
from tensortable_core.kernels.pooling import Pooling
from tensortable_core.limits import MIB
from tensortable_core.proto.catalog_pb2 import ListContainersRequest
from tensortable_core.proto.leases_pb2 import GrantRequest, LeaseRequest
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.proto.tables_pb2 import InsertRequest
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire import methods
from tensortable_server.transport.dispatcher import Dispatcher
from tests.server.limits.probes import (
    announcing,
    budget_of,
    calls_in_flight,
    rows_for,
    wide_table,
)
from tests.support.plain import Stubs, tensor
from tests.support.processes import PATIENCE, wait_until


def test_calls_past_the_limit_are_shed_and_retried_while_leases_renew(start, own, monkeypatch):
    server, client = start()
    stubs, entries = own(Stubs(server.address)), client.create_map("m")
    lease = stubs.Grant(GrantRequest())
    monkeypatch.setattr(limits, "MAX_CALLS_IN_FLIGHT", 1)
    threads, check, attempts = own(ThreadPoolExecutor(1)), Dispatcher._check_room, []
    with announcing(server.address, methods.INSERT, 100):
        wait_until(lambda: calls_in_flight(server) == 1)
        refusal = stubs.refusal("ListContainers", ListContainersRequest())
        assert refusal[:2] == ("UNAVAILABLE", "OVERLOADED")
        assert "1 calls in flight" in refusal.message
        assert stubs.Renew(LeaseRequest(lease=lease.id)).id == lease.id
        monkeypatch.setattr(
            Dispatcher, "_check_room", lambda *given: attempts.append(1) or check(*given)
        )
        insert = threads.submit(entries.insert, 1, 2, overwrite=False)
        wait_until(lambda: len(attempts) > 2, "the client to retry")
        assert not insert.done()
    assert insert.result() is True


def test_large_requests_are_shed_while_others_hold_the_memory_and_small_ones_go_on(start, own):
    server, client = start()
    stubs, table, keys = own(Stubs(server.address)), wide_table(client), np.arange(1000)
    large = InsertRequest(table={"name": "t"}, keys=tensor(keys), values=[tensor(rows_for(keys))])
    frame = Frame(method=methods.INSERT.path, last=True, payload=large.SerializeToString())
    with announcing(server.address, methods.INSERT, 16 * MIB):
        wait_until(lambda: budget_of(server).in_transit)
        assert stubs.refusal("Insert", large)[:2] == ("UNAVAILABLE", "OVERLOADED")
        assert stubs.complete("Exchange", frame)[0].failure.reason == "OVERLOADED"
        table.insert([1], rows_for([1]))
        assert table.find(1)[0] == 1
    table.insert(keys, rows_for(keys))
    assert table.size() == 1000


def test_many_clients_with_answers_near_the_limit_all_get_them(start):
    _, client = start("4MiB")
    embedding, ids = client.create_embedding("e", rows_for(range(9)), mutable=True), np.arange(3000)
    with ThreadPoolExecutor(8) as threads:
        for rows in threads.map(embedding.lookup, [ids % 9] * 16):
            assert np.array_equal(rows[:, 0], ids % 9)


def test_paused_scans_cannot_take_every_place(start, own, monkeypatch):
    server, client = start("64MiB")
    table = wide_table(client)
    table.insert(np.arange(40_000), rows_for(range(40_000)))
    monkeypatch.setattr(limits, "MAX_CALLS_IN_FLIGHT", 2)
    paused = table.scan(batch_rows=1)
    next(paused)
    refusal = own(Stubs(server.address)).refusal("Scan", ScanRequest(resource={"name": "t"}))
    assert refusal.reason == "OVERLOADED"
    assert table.find(7)[0] == 7


def test_one_long_bag_among_many_empty_ones_does_not_hold_up_other_calls(start, own, monkeypatch):
    _, client = start()
    embedding = client.create_embedding("e", np.ones((1, 1024), np.float32))
    entered, proceed, pool = threading.Event(), threading.Event(), Pooling.pool

    def held(*arguments):
        entered.set()
        proceed.wait(PATIENCE)
        return pool(*arguments)

    monkeypatch.setattr(Pooling, "pool", held)
    pooled = own(ThreadPoolExecutor(1)).submit(embedding.pool, [0] * 999, [0] + [999] * 1000)
    try:
        assert entered.wait(PATIENCE)
        assert embedding.size(timeout=PATIENCE / 2) == 1
    finally:
        proceed.set()
    assert pooled.result()[:2, 0].tolist() == [999, 0]
