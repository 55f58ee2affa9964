"""The sink on a real Ray, whose tasks run in processes of their own."""

import os
from datetime import datetime

import numpy as np
import pytest

import tensortable as tt
from tests.server.lifetimes.test_loads import arrays_in
from tests.support.processes import wait_until
from tests.support.tokens import Guarded

# Ray reads these when it is imported. The second keeps a node on the loopback address.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray = pytest.importorskip("ray")
pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
tt_ray = pytest.importorskip("tensortable.ray")

from tests.client.columns.samples import COLUMNS, IDS, assert_same  # noqa: E402

ROWS = 4000
SCHEMA = pa.schema({"user": pa.int64(), "score": pa.float64()})


@pytest.fixture(scope="module", autouse=True)
def _local_ray(tmp_path_factory):
    # Even with usage statistics off, Ray asks the clouds' metadata services where it is running,
    # unless it finds this file.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        ray.init(
            "local",
            num_cpus=2,
            resources={"TPU": 0},
            object_store_memory=200 << 20,
            include_dashboard=False,
            log_to_driver=False,
        )
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield
    ray.shutdown()


def scores():
    """Ray fuses this step with the write, and the step changes the columns."""
    numbers = ray.data.range(ROWS, override_num_blocks=4)
    return numbers.map_batches(lambda rows: {"user": rows["id"], "score": rows["id"] / 2})


def has_every_score(table):
    users = np.arange(ROWS)
    return table.size() == ROWS and np.array_equal(table.find(users), users / 2)


def test_the_manual_s_sample_runs(run_page):
    assert run_page("ray.md")["scores"].size() == 1000


def test_a_task_whose_process_dies_after_its_write_counts_once(cluster_client, tmp_path):
    died = tmp_path / "died"

    class DyingOnce(tt_ray.TableDatasink):
        def write(self, blocks, ctx):
            written = super().write(blocks, ctx)
            if ctx.task_idx == 1 and not died.exists():
                died.write_text(str(sum(part.rows for part in written[1])))
                os._exit(1)
            return written

    sink = DyingOnce(cluster_client, "t", SCHEMA, shards=2)
    scores().write_datasink(sink)
    assert int(died.read_text()) == ROWS // 4
    assert has_every_score(sink.table)
    assert cluster_client.open_table("t").info().shards == 2


def test_a_job_that_fails_leaves_the_old_table_and_no_parts(tmp_path):
    def fail_at_the_end(rows):
        if ROWS - 1 in rows["user"]:
            raise ZeroDivisionError
        return rows

    with Guarded(tmp_path, data_dir=tmp_path / "data") as guarded:
        token = guarded.token({"ours": "write"})
        client, dataset = guarded.client(token), scores().map_batches(fail_at_the_end)
        old = client.load_table("t", pa.table({"user": [1], "score": [9.0]}))
        files = arrays_in(tmp_path)
        with pytest.raises(ray.exceptions.RayTaskError, match="UnauthenticatedError"):
            tt_ray.load_table(client, "t", scores(), schema=SCHEMA, replace=True)
        with_token = {"runtime_env": {"env_vars": {"TENSORTABLE_TOKEN": token}}}
        options = {"schema": SCHEMA, "replace": True, "ray_remote_args": with_token}
        with pytest.raises(ray.exceptions.RayTaskError, match="ZeroDivisionError"):
            tt_ray.load_table(client, "t", dataset, concurrency=1, **options)
        wait_until(lambda: arrays_in(tmp_path) == files)
        assert (old.size(), old.find([1]).tolist()) == (1, [9.0])
        tt_ray.load_table(client, "t", scores(), concurrency=1, **options)
        assert has_every_score(old)


@pytest.mark.parametrize("batch_format", ["numpy", "pandas"])
def test_tensors_keep_their_shape_and_empty_blocks_are_passed_over(client, batch_format):
    def embed(rows):
        ids = rows["id"]
        images = np.repeat(ids, 6).reshape(-1, 2, 3).astype(np.float32)
        return {"id": ids, "name": ids.astype(str), "image": images}

    dataset = ray.data.range(40, override_num_blocks=4).map_batches(embed)
    dataset = dataset.map_batches(lambda rows: rows, batch_format=batch_format)
    table = tt_ray.load_table(client, "t", dataset.filter(lambda row: row["id"] >= 25))
    found = table.find([39, 25])
    assert table.size() == 15
    assert found["name"].tolist() == ["39", "25"]
    assert found["image"].dtype == np.float32
    assert found["image"].tolist() == [[[39] * 3] * 2, [[25] * 3] * 2]


def test_repeated_keys_follow_the_order_of_the_dataset(client, monkeypatch):
    options = ray.data.DataContext.get_current().execution_options
    monkeypatch.setattr(options, "preserve_order", True)
    dataset = ray.data.from_arrow([pa.table({"user": [1], "score": [n / 2]}) for n in range(6)])
    assert tt_ray.load_table(client, "t", dataset, duplicates="last").find([1]).tolist() == [2.5]
    with pytest.raises(tt.InvalidArgumentError, match="duplicates='last'"):
        tt_ray.load_table(client, "u", dataset)


def test_a_dataset_with_no_rows_needs_a_schema(client):
    nothing = ray.data.from_items([])
    with pytest.raises(tt.InvalidArgumentError, match="give schema="):
        tt_ray.load_table(client, "t", nothing, mutable=True)
    assert tt_ray.load_table(client, "t", nothing, schema=SCHEMA, mutable=True).size() == 0


def test_python_objects_are_refused(client):
    dataset = ray.data.from_items([{"id": 1, "thing": slice(1)}])
    with pytest.raises(tt.InvalidArgumentError, match="'thing' holds Python objects"):
        tt_ray.load_table(client, "t", dataset)


def test_every_type_reads_back_as_it_was(cluster_client):
    rows = pa.table({"id": IDS, **COLUMNS})
    dataset = ray.data.from_arrow([rows.take([row]) for row in range(len(rows))])
    table = tt_ray.load_table(cluster_client, "t", dataset, shards=2)
    assert_same(table.find_arrow(IDS), rows.drop_columns("id"))


def test_the_newest_row_of_a_composite_key_wins_among_blocks(cluster_client):
    def visit(row):
        n = row["id"]
        return {"shop": str(n % 2), "user": n % 3, "seen": datetime(2025, 1, 20 - n), "n": n}

    dataset = ray.data.range(12, override_num_blocks=4).map(visit)
    options = {"key_column": ["shop", "user"], "event_time": "seen", "mutable": True, "shards": 2}
    table = tt_ray.load_table(cluster_client, "t", dataset, **options)
    keys = [(str(n % 2), n % 3) for n in range(6)]
    assert (table.size(), table.find(keys)["n"].tolist()) == (6, [*range(6)])


AT = datetime(2025, 1, 1)
UNEVEN = [
    {"id": 0, "n": 1, "code": None, "flag": None, "tags": [], "at": AT, "p": None},
    {"id": 1, "n": None, "code": "007", "flag": True, "tags": None, "at": None, "p": {"x": 1}},
    {
        "id": 2,
        "n": 1.5,
        "code": "",
        "flag": False,
        "tags": ["1"],
        "at": AT.replace(microsecond=5),
        "p": {"x": None},
    },
]


@pytest.mark.parametrize("source", ["rows", "pandas"])
def test_the_types_suit_all_the_first_blocks(client, source):
    if source == "rows":
        dataset = ray.data.range(3, override_num_blocks=3).map(lambda row: UNEVEN[row["id"]])
    else:
        dataset = ray.data.from_pandas([pd.DataFrame([row]) for row in UNEVEN])
    found = tt_ray.load_table(client, "t", dataset).export_arrow().sort_by("id")
    assert found.to_pylist() == UNEVEN
    assert found.schema.field("flag").type == pa.bool_()


@pytest.mark.parametrize("blocks", [1, 3])
def test_arrays_of_several_shapes_or_of_strings_become_lists(client, blocks):
    def arrays(n):
        return {
            "seen": np.arange(n + 1),
            "boxes": np.full((n + 1, 2), n / 2),
            "pair": np.array(["é", "ab"]),
            "words": np.array(["xyz", "", "y"][: n + 1]),
        }

    numbers = ray.data.range(3, override_num_blocks=blocks)
    table = tt_ray.load_table(client, "t", numbers.map(lambda row: row | arrays(row["id"])))
    wanted = [{name: it.tolist() for name, it in arrays(n).items()} for n in range(3)]
    assert table.find_arrow([0, 1, 2]).to_pylist() == wanted
