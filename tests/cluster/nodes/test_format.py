"""A cluster as release 0.1.0 left it must open for good. Never make the fixture again.

It was stopped with a node drained, a move recorded, a tombstone unheeded and a pin held.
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

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"


def test_format_1_opens_whole_and_carries_on(start, url, tmp_path, caplog):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    keys = json.loads((FIXTURE / "keys.json").read_text())
    with etcd_at(url) as etcd:
        puts = [Operation(key, base64.b64decode(value)) for key, value in keys.items()]
        assert etcd.change_if("head", None, puts)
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
