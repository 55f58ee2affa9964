"""The benchmark of a failover notices a lost write. Nothing is timed."""

import time

from benchmarks.contenders.failover import ROWS, TensorTableWriter


def test_a_write_that_lacks_one_row_counts_as_lost(
    server, client, container, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)
    monkeypatch.setattr("benchmarks.contenders.failover.SHARDS", 1)
    writer = TensorTableWriter()
    writer.connect(server.address, tmp_path)
    writer.write_until(time.monotonic(), 4)
    assert writer.count_writes() == (1, 0)
    table = client.open_table(ROWS.name)
    table.remove(table.export()[0][:1])
    assert writer.count_writes() == (1, 1)
