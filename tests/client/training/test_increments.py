"""A checkpoint and its increments load as the checkpoint of the last would."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import state_of
from tests.support.followers import rows_of


def trained(client, name="t", **options):
    return client.create_table(
        name,
        key_dtype="int64",
        value_dtype="float32",
        value_shape=(4,),
        optimizer=tt.Adam(0.1),
        **options,
    )


def step(resource, keys):
    resource.apply_gradients(keys, np.random.default_rng(len(keys)).random((len(keys), 4), "f"))


def chain(resource, folder, *writes, ending="safetensors"):
    """Saves a base, and an increment after each of the writes."""
    paths = [folder / f"{number}.{ending}" for number in range(1 + len(writes))]
    cursor = resource.save(paths[0], state=True)
    for write, path in zip(writes, paths[1:], strict=True):
        write()
        cursor = resource.save(path, since=cursor)
    return paths


@pytest.mark.parametrize(
    "options", [{"ttl": 10}, {"max_rows": 150, "evict": "least_frequent", "admit_after": 2}]
)
def test_a_table_resumes_with_its_state_removals_and_counts(client, tmp_path, clock, options):
    table, rng = trained(client, **options), np.random.default_rng(0)

    def work():
        for _ in range(4):
            step(table, rng.integers(0, 400, 80))
            table.remove(rng.integers(0, 400, 9))
            clock.advance(2)

    work()
    paths = chain(
        table, tmp_path, work, lambda: None, lambda: table.configure(optimizer=tt.Adam(1)), work
    )
    restored = trained(client, "restored")
    restored.restore(paths)
    for other in (client.load_table("loaded", paths), restored):
        assert state_of(other) == state_of(table)


def test_an_embeddings_increment_has_only_the_rows_that_changed(client, tmp_path):
    rows = np.zeros((100_000, 4), "f")
    matrix = client.create_embedding("e", rows, mutable=True, optimizer=tt.Adam(0.1))
    writes = [lambda: step(matrix, [99_999, 7, 7]), lambda: step(matrix, [7, 50_000])]
    paths = chain(matrix, tmp_path, *writes)
    assert paths[2].stat().st_size < paths[0].stat().st_size / 1000
    loaded = client.load_embedding("loaded", paths)
    for each in (matrix, loaded):
        step(each, [7, 8, 99_999])
    assert np.array_equal(loaded.export(), matrix.export())


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_records_with_composite_keys_and_event_times_can_be_removed(client, tmp_path, ending):
    pa = pytest.importorskip("pyarrow")

    def rows(*users):
        times = pa.array(users, pa.timestamp("s"))
        return pa.table(
            {"shop": ["a"] * len(users), "user": users, "at": times, "tags": [["x"]] * len(users)}
        )

    table = client.load_table(
        "t", rows(1, 2), key_column=["shop", "user"], event_time="at", mutable=True
    )
    writes = [lambda: table.insert(rows(3)), lambda: table.remove([("a", 1)])]
    loaded = client.load_table("loaded", chain(table, tmp_path, *writes, ending=ending))
    assert loaded.export_arrow().sort_by("user") == table.export_arrow().sort_by("user")


def test_after_a_reset_the_file_has_every_row_and_the_chain_goes_on(client, tmp_path):
    table = client.create_table("t", key_dtype="str", value_dtype="str")
    table.insert(["old"], ["row"])
    writes = [lambda: table.assign(["a", "b"], ["1", "2"]), lambda: table.remove(["a"])]
    paths = chain(table, tmp_path, *writes)
    for given in (paths, paths[1:]):
        assert rows_of(client.load_table(None, given)) == {"b": "2"}


@pytest.mark.parametrize(
    ("order", "problem"),
    [
        ([0, 2], "an increment is missing, or they are in the wrong order"),
        ([0, 2, 1], "wrong order"),
        ([0, 1, 1], "wrong order"),
        ([0, 0], "can only come first"),
        ([1, 2], "it is an increment"),
    ],
)
def test_a_gap_or_a_wrong_order_is_refused_and_changes_nothing(client, tmp_path, order, problem):
    table = trained(client)
    paths = chain(table, tmp_path, lambda: step(table, [1]), lambda: step(table, [2]))
    before = state_of(table)
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        table.restore([paths[number] for number in order])
    assert state_of(table) == before


@pytest.mark.parametrize("options", [{}, {"value_columns": "value"}])
def test_an_increment_never_loads_alone_or_replaces_its_base(client, tmp_path, options):
    pytest.importorskip("pyarrow")
    table = trained(client)
    cursor = table.save(base := tmp_path / "base.parquet", state=True)
    step(table, [1])
    with pytest.raises(tt.AlreadyExistsError, match="the checkpoint that this increment needs"):
        table.save(base, since=cursor)
    table.save(tmp_path / "next.parquet", since=cursor)
    with pytest.raises(tt.InvalidArgumentError, match="it is an increment"):
        client.load_table("loaded", tmp_path / "next.parquet", **options)


def test_an_increment_that_is_saved_amid_steps_is_of_one_instant(client, tmp_path, background):
    table = client.create_table("t", key_dtype="int64", value_dtype="float64", optimizer=tt.Sgd(1))
    table.insert([0], [0])
    training = background(lambda: [table.apply_gradients([0], [-1]) for _ in range(300)])
    paths = chain(table, tmp_path, *[lambda: None] * 5)
    training.result()
    for count in range(1, len(paths) + 1):
        loaded = client.load_table(None, paths[:count])
        assert loaded.find(0) == loaded.info().steps


@pytest.mark.parametrize("extension", ["parquet", "safetensors"])
def test_an_increment_replaces_no_base_of_its_own_resource(client, tmp_path, extension):
    if extension == "parquet":
        pytest.importorskip("pyarrow")
    table, other = trained(client), client.create_table(key_dtype="int64", value_dtype="int64")
    base, first, foreign = (tmp_path / f"{name}.{extension}" for name in ("base", "1", "foreign"))
    other.save(foreign, state=True)
    cursor = table.save(base, state=True)
    for path in (first, foreign, first):
        step(table, [1])
        cursor = table.save(path, since=cursor)
    with pytest.raises(tt.AlreadyExistsError, match="may need as its base"):
        table.save(base, since=cursor)
