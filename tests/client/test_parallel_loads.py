"""A load that is opened once, written in parts by many, and committed at once."""

import asyncio
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tests.support.processes import PATIENCE, wait_until

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def rows(keys, tag="a"):
    keys = np.asarray(keys, np.int64)
    vectors = pa.FixedSizeListArray.from_arrays(np.repeat(keys, 4).astype(np.float32), 4)
    tags = pa.array([f"{tag}{key}" for key in keys], pa.string())
    return pa.table({"id": keys, "tag": tags, "vector": vectors})


SAMPLE = rows([0])


def tags_of(table):
    keys, values = table.export()
    return dict(zip(keys.tolist(), values["tag"].tolist(), strict=True))


def has_ended(load):
    try:
        load.write(SAMPLE)
    except tt.NotFoundError as error:
        return error.reason == "CLOSED" and "the load has ended" in str(error)
    return False


@pytest.mark.parametrize("mutable", [False, True])
def test_parts_written_side_by_side_make_what_load_table_makes(client, mutable):
    load = client.open_load("t", SAMPLE, mutable=mutable)
    # The last is sent in several messages.
    spans = [range(0, 10), range(0), range(10, 11), range(11, 90_000)]
    with ThreadPoolExecutor(4) as pool:
        parts = list(
            pool.map(lambda span: pickle.loads(pickle.dumps(load)).write(rows(span)), spans)
        )
    assert [part.rows for part in parts] == list(map(len, spans))
    assert client.list_resources() == []
    table, whole = load.commit(parts), client.load_table("w", rows(range(90_000)), mutable=mutable)
    assert (table.name, table.size(), table.info().mutable) == ("t", 90_000, mutable)
    assert table.info().value_dtype == whole.info().value_dtype
    found, wanted = (each.find(np.arange(90_000)) for each in (client.open_table("t"), whole))
    assert all(np.array_equal(found[field], wanted[field]) for field in ("tag", "vector"))


def test_a_schema_does_for_a_sample_and_a_part_may_be_a_file(client, tmp_path):
    pq.write_table(rows([1, 2]), tmp_path / "part.parquet")
    (tmp_path / "part.csv").write_text("id,tag\n3,c\n")
    load = client.open_load("t", SAMPLE.schema, key_column="id", value_columns="tag")
    parts = [load.write(tmp_path / name) for name in ("part.parquet", "part.csv")]
    assert load.commit(parts).find([1, 2, 3]).tolist() == ["a1", "a2", "c"]


@pytest.mark.parametrize("as_sample", [lambda rows: rows.schema, lambda rows: rows.to_pandas()])
def test_stacked_columns_are_found_by_name_in_each_part(client, as_sample):
    first = pa.table({"id": [1], "x": [0.5], "y": [1.5]})
    load = client.open_load("t", as_sample(first), stack=True)
    parts = [load.write(first), load.write(pa.table({"y": [3.5], "id": [2], "x": [2.5]}))]
    assert load.commit(parts).find([1, 2]).tolist() == [[0.5, 1.5], [2.5, 3.5]]


@pytest.mark.parametrize(
    ("blank", "value", "kind"),
    [(None, "007", "str?"), (None, True, "bool?"), ([], ["007"], "list<str>")],
)
def test_a_column_that_had_no_type_takes_no_values(client, blank, value, kind):
    first, second = (
        pa.table({"id": [n], "n": [n], "a": [a]}) for n, a in enumerate((blank, value))
    )
    load = client.open_load("t", first.schema)
    assert load.write(first).rows == 1
    with pytest.raises(tt.InvalidArgumentError, match=r"'a' has values, .* value_dtype="):
        load.write(second)
    load = client.open_load("t", first.schema, value_dtype={"a": kind})
    table = load.commit([load.write(first), load.write(second)])
    assert table.find_arrow([0, 1])["a"].to_pylist() == [blank, value]


@pytest.mark.parametrize(
    ("sample", "later"),
    [(pa.schema({"id": "int64", "a": "int64"}), None), (pa.table({"id": [0], "a": [[1]]}), [1, 2])],
)
def test_a_part_that_needs_a_wider_type_is_told_of_keep_schema(client, sample, later):
    part = pa.table({"id": [1], "a": [later]})
    with pytest.raises(tt.InvalidArgumentError, match="keep_schema=True"):
        client.open_load("t", sample).write(part)
    load = client.open_load("t", sample, keep_schema=True)
    assert load.commit([load.write(part)]).find_arrow([1])["a"].to_pylist() == [later]


def test_only_the_listed_attempt_at_a_task_counts(client):
    load = client.open_load("t", SAMPLE)
    load.write(rows(range(50), "lost"))
    kept = load.write(rows(range(25), "kept"))
    load.write(rows(range(50), "speculative"))
    assert tags_of(load.commit([kept, kept])) == {key: f"kept{key}" for key in range(25)}


@pytest.mark.parametrize(("duplicates", "tag"), [("first", "b"), ("last", "a")])
def test_the_order_of_the_list_decides_among_repeated_keys(client, duplicates, tag):
    load = client.open_load("t", SAMPLE, duplicates=duplicates)
    a, b = load.write(rows(range(9), "a")), load.write(rows(range(9), "b"))
    assert tags_of(load.commit([b, a])) == {key: f"{tag}{key}" for key in range(9)}


def test_a_repeated_key_names_its_parts_and_leaves_the_old_table(client):
    client.load_table("t", rows([5], "old"))
    load = client.open_load("t", SAMPLE, replace=True)
    parts = [load.write(rows(keys)) for keys in (range(20, 30), range(10), [], [11, 7])]
    with pytest.raises(tt.InvalidArgumentError, match=r"key 7 .* parts 1 and 3 .*'last'") as caught:
        load.commit(parts)
    assert caught.value.reason == "DUPLICATE_KEY"
    assert tags_of(client.open_table("t")) == {5: "old5"}
    assert has_ended(load)


def test_a_refused_part_leaves_the_load_open(client):
    load = client.open_load("t", SAMPLE)
    with pytest.raises(tt.InvalidArgumentError, match="the load of table 't'"):
        load.write(SAMPLE.set_column(2, "vector", pa.array(["text"])))
    with pytest.raises(tt.InvalidArgumentError, match="null"):
        load.write(SAMPLE.set_column(0, "id", pa.array([None], pa.int64())))
    part = load.write(rows([1]))
    with pytest.raises(tt.InvalidArgumentError, match="flat list"):
        load.commit([[part]])
    assert tags_of(load.commit([part])) == {1: "a1"}


def test_a_part_of_another_load_is_refused(client):
    load, other = client.open_load("t", SAMPLE), client.open_load("u", SAMPLE)
    with pytest.raises(tt.InvalidArgumentError, match="part 1 was not written to this load"):
        load.commit([load.write(rows([1])), other.write(rows([2]))])
    assert client.list_resources() == []


def test_only_a_mutable_table_may_have_no_rows(client):
    with pytest.raises(tt.InvalidArgumentError, match="one or more keys"):
        client.open_load("t", SAMPLE).commit([])
    assert client.open_load("t", SAMPLE, mutable=True).commit([]).size() == 0


def test_a_taken_name_is_refused_at_the_start_and_again_at_the_commit(client):
    load = client.open_load("t", SAMPLE)
    part = load.write(rows([1]))
    client.load_table("t", rows([2]))
    with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
        client.open_load("t", SAMPLE)
    with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
        load.commit([part])
    assert tags_of(client.open_table("t")) == {2: "a2"}


def test_a_replaced_table_serves_until_the_commit_and_hands_on_its_settings(client):
    old = client.load_table("t", rows([1], "old"), mutable=True)
    old.configure(ttl=3600)
    before = old.info()
    load = client.open_load("t", SAMPLE, replace=True, shards=None, replicas=None)
    part = load.write(rows([2], "new"))
    assert tags_of(old) == {1: "old1"}
    load.commit([part])
    assert tags_of(old) == {2: "new2"}
    assert (old.info().mutable, old.info().ttl, old.info().shards) == (True, 3600, before.shards)


def test_more_rows_than_the_kept_max_rows_are_refused(client):
    client.load_table("t", SAMPLE, mutable=True, shards=1).configure(max_rows=2)
    load = client.open_load("t", SAMPLE, replace=True, shards=None, replicas=None)
    with pytest.raises(tt.InvalidArgumentError, match="max_rows"):
        load.commit([load.write(rows([1, 2])), load.write(rows([3]))])
    assert tags_of(client.open_table("t")) == {0: "a0"}


def test_tables_with_no_name_can_be_published_together(client):
    loads = {name: client.open_load(None, SAMPLE) for name in "ab"}
    tables = {name: load.commit([load.write(rows([1], name))]) for name, load in loads.items()}
    assert client.list_resources() == []
    client.publish(tables)
    assert [tags_of(client.open_table(name)) for name in "ab"] == [{1: "a1"}, {1: "b1"}]


@pytest.mark.parametrize("ending", ["commit", "abort", "with", "drop", "close"])
def test_a_late_writer_is_told_that_the_load_has_ended(client, server, container, ending):
    driver = tt.connect(server.address, container=container)
    load = driver.open_load("t", SAMPLE)
    copy = pickle.loads(pickle.dumps(load))
    part = copy.write(rows([1]))
    if ending == "commit":
        load.commit([part])
    elif ending == "abort":
        load.abort()
    elif ending == "with":
        with load:
            pass
    elif ending == "drop":
        del load
    else:
        driver.close()
    wait_until(lambda: has_ended(copy))
    assert [info.size for info in client.list_resources()] == [1] * (ending == "commit")
    if ending in ("commit", "abort"):
        with pytest.raises(tt.NotFoundError, match="has ended"):
            load.commit([part])
    driver.close()


def test_a_copy_can_neither_commit_nor_abort(client):
    load = client.open_load("t", SAMPLE)
    with pickle.loads(pickle.dumps(load)) as copy:
        part = copy.write(rows([1]))
        with pytest.raises(tt.InvalidArgumentError, match="commit where the load was opened"):
            copy.commit([part])
    assert load.commit([part]).size() == 1


def test_other_processes_write_parts(client):
    load = client.open_load("t", SAMPLE)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        parts = pool.map_async(load.write, [rows([1, 2]), rows([3])]).get(PATIENCE)
    assert tags_of(load.commit(parts)) == {1: "a1", 2: "a2", 3: "a3"}


def test_it_can_be_awaited(client, server, container):
    async def main():
        async with (
            tt.aio.connect(server.address, container=container) as awaited,
            await awaited.open_load("t", SAMPLE) as load,
        ):
            parts = await asyncio.gather(load.write(rows([1])), load.write(rows([2])))
            return await (await load.commit(parts)).size()

    assert asyncio.run(main()) == 2
