"""The client's rules on resending and on tokens hold for a cluster's nodes too."""

import pytest

import tensortable as tt
from tensortable._transport import endpoint
from tensortable_core.errors import Reason
from tensortable_server.calls.deduplication import Deduplicator
from tests.client.transport.test_resends import minutes_pass  # noqa: F401
from tests.support.processes import PATIENCE


def test_a_shard_is_not_sent_a_write_that_it_may_have_forgotten(
    nodes,
    container,
    client,
    monkeypatch,
    background,
    minutes_pass,  # noqa: F811
):
    client.create_table("t", key_dtype="int64", value_dtype="int64", shards=2)
    sends = []

    def fail(*arguments):
        sends.append(1)
        minutes_pass(3)
        raise tt.UnavailableError("the sync failed", Reason.STORAGE_FAILED)

    with tt.connect(nodes.address, container=container, timeout=None) as patient:
        table = patient.open_table("t")
        monkeypatch.setattr(Deduplicator, "once", fail)
        error = background(table.add, [1], [1]).exception(PATIENCE)
        monkeypatch.undo()
    assert (error.reason, len(sends)) == ("OUTCOME_UNKNOWN", 2)


def test_a_token_does_not_follow_a_layout_off_loopback(nodes, container, client, monkeypatch):
    client.create_embedding("e", [[1], [2], [3]], shards=3)
    monkeypatch.setattr(endpoint, "is_loopback", lambda address: address == nodes.address)
    options = {"container": container, "token": "secret"}
    with (
        tt.connect(nodes.address, **options) as careful,
        pytest.raises(tt.FailedPreconditionError, match="in the clear") as caught,
    ):
        careful.open_embedding("e").lookup([0, 1, 2])
    assert caught.value.reason == "INSECURE"
    with tt.connect(nodes.address, insecure=True, **options) as careless:
        assert careless.open_embedding("e").lookup([0, 1, 2]).tolist() == [[1], [2], [3]]
