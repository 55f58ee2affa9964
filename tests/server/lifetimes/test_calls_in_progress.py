"""A call sees one resource, and whole writes, however long it takes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tests.support.proxy import Proxy

ROWS = np.random.default_rng(0).integers(0, 256, (16, 64 * 1024), np.uint8)


@pytest.mark.parametrize("mutable", [False, True])
def test_a_delete_during_a_find_never_disturbs_it(server, container, client, mutable):
    spec = {"key_dtype": "int64", "value_dtype": "uint8", "value_shape": ROWS.shape[1]}
    table = client.create_table("t", **spec, mutable=mutable)
    (table.insert if mutable else table.initialize)(np.arange(16), ROWS)
    # 96 MiB of answer, which is more than the server reads at once or the network can hold.
    keys = np.arange(1536) % 16
    with (
        ThreadPoolExecutor(1) as pool,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address, container=container) as slow,
    ):
        handle = slow.open_table("t")
        proxy.replies.hold(after=MIB)
        finding = pool.submit(handle.find, keys)
        proxy.replies.wait_until_holding()
        assert 0 < table.info().hits < len(keys)
        table.delete()
        client.create_table("t", **spec)
        proxy.replies.open()
        assert (finding.result().reshape(-1, *ROWS.shape) == ROWS).all()


def test_a_name_switches_only_when_its_upload_is_complete(server, container, embedding):
    with (
        ThreadPoolExecutor(1) as pool,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address, container=container) as slow,
    ):
        proxy.requests.hold(after=4 * MIB)
        uploading = pool.submit(slow.create_embedding, "e", np.ones((1024, 1024)), replace=True)
        proxy.requests.wait_until_holding()
        assert embedding.size() == 3
        proxy.requests.open()
        uploading.result()
        assert embedding.size() == 1024


@pytest.mark.parametrize("write", ["insert", "assign"])
@pytest.mark.parametrize("rows", [64, 16384], ids=["small", "in_many_parts"])
def test_no_reader_sees_half_a_write(client, write, rows):
    table = client.create_table("t", key_dtype="int64", value_dtype="int32", value_shape=64)
    keys = np.arange(rows)

    def write_versions():
        for version in range(1, 13):
            getattr(table, write)(keys, np.full((rows, 64), version, np.int32))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_versions)
        while not writing.done():
            for asked in (keys, keys[[0, -1]]):
                values = table.find(asked, default=0)
                assert values.min() == values.max()
        writing.result()
    assert (table.find(keys) == 12).all()
