"""A write of over 64 MiB is checked whole, and then sent in atomic parts."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tensortable_server.calls.deduplication import Deduplicator
from tests.support.processes import wait_until

KEYS = np.arange(72)


@pytest.fixture
def values():
    return np.repeat(KEYS.astype(np.uint8), MIB).reshape(len(KEYS), MIB)


@pytest.fixture
def wide(client):
    return client.create_table("wide", key_dtype="int64", value_dtype="uint8", value_shape=MIB)


def test_a_fault_in_the_last_part_writes_nothing(wide, values):
    with pytest.raises(tt.InvalidArgumentError):
        wide.insert([*range(71), 2**63], values)
    assert wide.size() == 0


def test_all_parts_reach_one_resource_when_the_name_moves(proxy, distant, wide, values, background):
    original = wide.pin()
    proxy.requests.hold(after=24 * MIB)
    writing = background(distant.open_table("wide").insert, KEYS, values)
    proxy.requests.wait_until_holding()
    wide.delete()
    proxy.cut()
    writing.result()
    assert np.array_equal(original.find(KEYS), values)
    assert original.info().refcount == 1


def test_a_failure_midway_is_a_partial_write(proxy, container, wide, values, background):
    with tt.connect(proxy.address, container=container, wait_for_ready=False) as impatient:
        proxy.requests.hold(after=24 * MIB)
        writing = background(impatient.open_table("wide").insert, KEYS, values)
        proxy.requests.wait_until_holding()
        proxy.close()
        with pytest.raises(tt.UnavailableError, match="first 15 of 72 keys") as caught:
            writing.result()
    assert caught.value.reason == "PARTIAL_WRITE"
    assert wide.size() == 15
    assert np.array_equal(wide.find(KEYS[:15]), values[:15])


def test_a_first_part_in_doubt_is_a_partial_write(
    proxy, container, wide, values, background, monkeypatch
):
    once = Deduplicator.once

    async def lose_the_reply(*arguments):
        reply = await once(*arguments)
        if has_begun:
            proxy.replies.drop()
        return reply

    has_begun = False
    monkeypatch.setattr(Deduplicator, "once", lose_the_reply)
    with tt.connect(proxy.address, container=container, wait_for_ready=False) as impatient:
        proxy.requests.hold(after=8 * MIB)
        writing = background(impatient.open_table("wide").insert, KEYS, values)
        proxy.requests.wait_until_holding()
        has_begun = True
        proxy.requests.open()
        wait_until(wide.size)
        proxy.close()
        with pytest.raises(tt.UnavailableError, match="may or may not") as caught:
            writing.result()
    assert caught.value.reason == "PARTIAL_WRITE"
