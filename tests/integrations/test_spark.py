"""The writer on a real Spark in local mode, whose tasks run Python in processes of their own."""

import os
import shutil
import sys

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.server.lifetimes.test_loads import arrays_in
from tests.support.processes import wait_until

sql = pytest.importorskip("pyspark.sql")
pa = pytest.importorskip("pyarrow")
tt_spark = pytest.importorskip("tensortable.spark")

ROWS = 4000


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("needs Java")
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        # Two tasks at a time, and two attempts at each.
        "spark.master": "local[2, 2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "300",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        session = sql.SparkSession.builder.config(map=settings).getOrCreate()
    yield session
    session.stop()


def scores(spark):
    return spark.range(ROWS, numPartitions=4).selectExpr("id as user", "id / 2 as score")


def has_every_score(table):
    users = np.arange(ROWS)
    return table.size() == ROWS and np.array_equal(table.find(users), users / 2)


def test_the_manual_s_sample_runs(spark, run_page):
    assert run_page("spark.md")["scores"].size() == 1000


def test_a_task_that_fails_after_its_write_counts_once(
    spark, cluster_client, tmp_path, monkeypatch
):
    failed = tmp_path / "failed"

    def failing_once(*arguments):
        from pyspark import TaskContext

        from tensortable.spark import _write_partition

        task = TaskContext.get()
        for parts in _write_partition(*arguments):
            yield parts
            if (task.partitionId(), task.attemptNumber()) == (1, 0):
                failed.write_text(str(parts["rows"][0]))
                raise ZeroDivisionError

    monkeypatch.setattr(tt_spark, "_write_partition", failing_once)
    table = tt_spark.load_table(cluster_client, "t", scores(spark), shards=2)
    assert int(failed.read_text()) == ROWS // 4
    assert has_every_score(table)
    assert table.info().shards == 2


def test_a_job_that_fails_leaves_the_old_table_and_no_parts(spark, tmp_path):
    broken = scores(spark).selectExpr("user", f"score / ({ROWS - 1} - user) as score")
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        old = client.load_table("t", pa.table({"user": [1], "score": [9.0]}))
        files = arrays_in(tmp_path)
        with pytest.raises(Exception, match="DIVIDE_BY_ZERO"):
            tt_spark.load_table(client, "t", broken, replace=True)
        wait_until(lambda: arrays_in(tmp_path) == files)
        assert (old.size(), old.find([1]).tolist()) == (1, [9.0])
        tt_spark.load_table(client, "t", scores(spark), replace=True)
        assert has_every_score(old)


def test_a_large_partition_is_written_in_several_parts(spark, client, monkeypatch):
    counts, commit = [], tt.ParallelLoad.commit

    def counting(load, parts, **options):
        counts.append(len(parts))
        return commit(load, parts, **options)

    monkeypatch.setattr(tt.ParallelLoad, "commit", counting)
    frame = spark.range(1000, numPartitions=1).selectExpr("id", "repeat(id % 10, 80000) as text")
    table = tt_spark.load_table(client, "t", frame)
    assert counts == [2]
    assert (table.size(), table.find([1, 999]).tolist()) == (1000, ["1" * 80000, "9" * 80000])


def test_repeated_keys_follow_the_order_of_the_frame(spark, client):
    frame = scores(spark).selectExpr("user % 2 as user", "score").orderBy("score", ascending=False)
    assert tt_spark.load_table(client, "t", frame, duplicates="last").find([0, 1]).tolist() == [
        0,
        0.5,
    ]
    with pytest.raises(tt.InvalidArgumentError, match="duplicates='last'"):
        tt_spark.load_table(client, "u", frame)


def test_a_frame_with_no_rows_makes_an_empty_table(spark, client):
    nothing = scores(spark).where("score < 0")
    assert tt_spark.load_table(client, "t", nothing, mutable=True).size() == 0
