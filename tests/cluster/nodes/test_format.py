"""A cluster as release 0.1.0 left it must open for good. Never make the fixtures again.

`format-1` was stopped with a node drained, a move recorded, a tombstone unheeded and a pin held.
The other was made by commit 9519c08, and its nodes were killed in the middle of training. Its
`next-step.json` has the rows that one more step gave there.
"""

import base64
import json
import shutil
from pathlib import Path

import numpy as np

from tensortable import admin
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_server.cluster.etcd import Operation
from tests.cluster.nodes.rig import ROWS, etcd_at, is_whole, records_in, settled, stored
from tests.support.processes import wait_until

FIXTURES = Path(__file__).parent / "fixtures"


def put_back(fixture, url, folder):
    shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True)
    keys = json.loads((folder / "keys.json").read_text())
    with etcd_at(url) as etcd:
        puts = [Operation(key, base64.b64decode(value)) for key, value in keys.items()]
        assert etcd.change_if("head", None, puts)
    return keys


def test_a_cluster_that_was_killed_in_training_opens_whole_and_trains_on(
    start, url, tmp_path, cluster_command
):
    put_back("killed-9519c08", url, tmp_path)
    nodes, client = start()
    assert is_whole(client.open_table("counts"))
    assert np.array_equal(client.open_embedding("rows too").export(), ROWS[:10])
    other = client.container("other")
    assert other.open_table("vocab").find(list("abcdef")).tolist() == [0, 1, 2, 3, 4, 5]
    assert other.open_map("map").lookup(1) == [2.5]
    assert not other.open_table("awaiting").info().initialized

    table, matrix = client.open_table("trained"), client.open_embedding("matrix")
    table.apply_gradients(list("abcdef"), np.arange(12).reshape(6, 2))
    matrix.apply_gradients([0, 3], ROWS[:2])
    expected = json.loads((tmp_path / "next-step.json").read_text())
    np.testing.assert_allclose(table.find(list("abcdef")), expected["trained"], rtol=1e-6)
    np.testing.assert_allclose(matrix.export(), expected["matrix"], rtol=1e-6)
    report = cluster_command(nodes.address, "status", "--json").json
    assert [shard["state"] for shard in report["shards"]] == ["ok"] * 12
    assert [node["kept_shards"] for node in report["nodes"]] == [0] * 3


def test_format_1_opens_whole_and_carries_on(start, url, tmp_path, caplog):
    keys = put_back("format-1", url, tmp_path)
    assert any(record.moves for record in records_in(url))
    assert any(record.tombstones for record in records_in(url))
    assert HeadRecord.FromString(base64.b64decode(keys["head"])).format == 1

    _, client = start()
    status = admin.cluster_status(client)
    (drained,) = (node.id for node in status.nodes if node.is_draining)

    def is_drained():
        records = (record for record in settled(url) if not record.spec.mutable)
        return not any(drained in shard.nodes for record in records for shard in record.shards)

    wait_until(is_drained, "the moves")
    assert np.array_equal(client.open_embedding("rows").export(), ROWS[:10])
    assert is_whole(client.open_table("counts"))
    other = client.container("other")
    assert other.open_table("vocab").find(list("abcdef")).tolist() == [0, 1, 2, 3, 4, 5]
    assert other.open_map("map").lookup(1) == [2.5]
    assert not other.open_table("awaiting").info().initialized
    described = [each.layout.description for each in status.resources]
    assert [[it.client for it in each.holders] for each in described if not each.names] == [
        ["trainer"]
    ]
    assert len(stored(tmp_path)) == 4 + 3 + 2 + 1 + 1
    assert "leaving the shard" not in caplog.text
    assert "restored" not in caplog.text
