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


COLUMNS = {
    "flag": "id = 0",
    "small": "cast(id as tinyint)",
    "text": "concat('é', id)",
    "bytes": "cast(concat('b', id) as binary)",
    "money": "cast(id / 4 as decimal(10, 2))",
    "whole": "cast(id as decimal(10, 0))",
    "instant": "timestamp_micros(id)",
    "local": "cast(timestamp_seconds(id) as timestamp_ntz)",
    "day": "date_from_unix_date(cast(id as int))",
    "lasting": "make_dt_interval(cast(id as int))",
    "items": "transform(sequence(0, id), n -> if(n = 2, null, string(n)))",
    "point": "named_struct('x', id, 'at', timestamp_seconds(id), 'label', nullif(string(id), '2'))",
    "times": "array(named_struct('at', timestamp_seconds(id)))",
    "counts": "map(string(id), id)",
    "nothing": "null",
    "`with.dot`": "id",
}


def test_every_type_reads_back_as_spark_gives_it(spark, cluster_client):
    columns = [f"if(id = 1, null, {value}) as {name}" for name, value in COLUMNS.items()]
    frame = spark.range(4, numPartitions=4).selectExpr("id", *columns)
    table = tt_spark.load_table(cluster_client, "t", frame, shards=2)
    found, wanted = table.find_arrow([0, 1, 2, 3]), frame.toArrow().drop_columns("id")
    assert found.to_pylist() == wanted.to_pylist()
    assert found.schema.types == wanted.schema.types


def test_the_newest_row_of_a_composite_key_wins_among_partitions(spark, cluster_client):
    frame = spark.range(12, numPartitions=4).selectExpr(
        "string(id % 2) as shop", "id % 3 as user", "timestamp_seconds(-id) as seen", "id as n"
    )
    options = {"key_column": ["shop", "user"], "event_time": "seen", "mutable": True, "shards": 2}
    table = tt_spark.load_table(cluster_client, "t", frame, **options)
    table.insert(frame.where("n >= 6").toArrow())
    keys = [(str(n % 2), n % 3) for n in range(6)]
    assert (table.size(), table.find(keys)["n"].tolist()) == (6, [*range(6)])


def test_options_make_a_lone_column_vectors_or_keep_its_nulls(spark, client):
    numbers = spark.range(2, numPartitions=2)
    vectors = numbers.selectExpr("id", "array(id, 0.5D) as taste")
    table = tt_spark.load_table(client, "vectors", vectors, value_dtype="float32[2]")
    assert table.pool([[0, 1]], combiner="sum").tolist() == [[1, 1]]
    some = numbers.selectExpr("id", "nullif(id, 1) as n")
    with pytest.raises(Exception, match="keep_schema=True"):
        tt_spark.load_table(client, "t", some)
    table = tt_spark.load_table(client, "t", some, keep_schema=True)
    assert table.find_arrow([0, 1])["n"].to_pylist() == [0, None]
