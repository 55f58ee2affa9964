"""A write is sent again only while the server is sure to remember it, whatever the timeout."""

import errno
import time
import types

import pytest

import tensortable as tt
from tensortable._transport import deadlines, pool, retries
from tensortable_core.errors import Reason
from tensortable_core.shortages import as_shortage
from tensortable_server import Server, receipts
from tensortable_server.calls.deduplication import Deduplicator
from tests.support.processes import PATIENCE, wait_until
from tests.support.proxy import Proxy

WRITES = {
    "add": lambda client, table: table.add([1], [1.0]),
    "batch": lambda client, table: client.batch().apply_gradients(table, [1], [-1.0]).run(),
}


@pytest.fixture
def minutes_pass(monkeypatch):
    """Moves the wall clock of this process's clients and servers."""
    clock = types.SimpleNamespace(**vars(time))
    for module in (
        retries.__name__,
        deadlines.__name__,
        receipts.__name__,
        Deduplicator.__module__,
    ):
        monkeypatch.setattr(f"{module}.time", clock)

    def advance(minutes):
        before = clock.time
        clock.time = lambda: before() + 60 * minutes

    return advance


def counter(client):
    return client.create_table("t", key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1))


@pytest.mark.parametrize("minutes", [4, 11])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_hangs_until_a_restart_applies_once(
    tmp_path, background, minutes_pass, write, minutes
):
    with (
        Server(data_dir=tmp_path) as server,
        Proxy(server.address) as proxy,
        tt.connect(server.address) as direct,
        tt.connect(proxy.address, timeout=None) as client,
    ):
        table, seen = counter(client), counter(direct)
        proxy.replies.drop()
        writing = background(WRITES[write], client, table)
        wait_until(seen.size)
        minutes_pass(minutes)
        server.stop()
        proxy.cut()
        server.start()
        error = writing.exception(PATIENCE)
        assert (error and error.reason) == ("OUTCOME_UNKNOWN" if minutes > 5 else None)
        assert seen.find(1) == 1


@pytest.mark.parametrize(
    ("reason", "outcome"), [(Reason.STORAGE_FAILED, "OUTCOME_UNKNOWN"), (Reason.OVERLOADED, None)]
)
def test_the_window_opens_with_any_refusal_after_which_the_write_may_have_run(
    server, container, table, monkeypatch, minutes_pass, reason, outcome, background
):
    once, sends = Deduplicator.once, []

    def refuse_twice(*arguments):
        sends.append(1)
        if len(sends) > 2:
            return once(*arguments)
        minutes_pass(3)
        raise tt.UnavailableError("not now", reason)

    with tt.connect(server.address, container=container, timeout=None) as client:
        handle = client.open_table("t")
        monkeypatch.setattr(Deduplicator, "once", refuse_twice)
        error = background(handle.add, [1], [1]).exception(PATIENCE)
        monkeypatch.undo()
    assert (error and error.reason) == outcome
    assert (len(sends), table.find(1)) == ((2, 10) if outcome else (3, 11))


def test_closing_the_client_during_a_write_says_that_it_may_have_happened(
    proxy, distant, table, background
):
    handle = distant.open_table("t")
    proxy.replies.drop()
    writing = background(handle.add, [1], [1])
    wait_until(lambda: table.find(1) == 11)
    distant.close()
    with pytest.raises(tt.FailedPreconditionError, match="closed; the write may or may not"):
        writing.result()


def test_setting_the_wall_clock_back_does_not_lengthen_the_window(table, monkeypatch, minutes_pass):
    def refuse(*arguments):
        minutes_pass(-60)
        raise tt.UnavailableError("not now", Reason.STORAGE_FAILED)

    monkeypatch.setattr(retries, "RESEND_SECONDS", 0.05)
    monkeypatch.setattr(Deduplicator, "once", refuse)
    with pytest.raises(tt.UnavailableError) as caught:
        table.add([1], [1])
    monkeypatch.undo()
    assert caught.value.reason == "OUTCOME_UNKNOWN"


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENOMEM])
def test_a_shortage_that_stops_a_retry_does_not_say_that_the_write_did_nothing(
    proxy, distant, table, background, monkeypatch, number
):
    def refuse(*arguments):
        raise as_shortage(OSError(number, "none left"), "connect")

    handle = distant.open_table("t")
    proxy.replies.drop()
    writing = background(handle.add, [1], [1])
    wait_until(lambda: table.find(1) == 11)
    monkeypatch.setattr(pool, "Tunnel", refuse)
    proxy.cut()
    assert writing.exception(PATIENCE).reason == "OUTCOME_UNKNOWN"
