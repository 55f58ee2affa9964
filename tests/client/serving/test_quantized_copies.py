"""Quantised copies read as float32, and as a plain resource of the same floats would."""

import ml_dtypes
import numpy as np
import pytest

import tensortable as tt

FORMS = ["int8", "int4", "float16"]
every_form = pytest.mark.parametrize("form", FORMS)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def table_of(client, keys, rows, key_dtype="int64", **options):
    table = client.create_table(
        key_dtype=key_dtype, value_dtype=rows.dtype, value_shape=rows.shape[1:], **options
    )
    table.insert(keys, rows)
    return table


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("form", "levels"), [("int8", 255), ("int4", 15), ("float16", 1024)])
@pytest.mark.parametrize("shape", [(1,), (7,), (64,), (3, 5)])
def test_each_element_is_within_half_a_level_of_its_source(client, form, levels, shape):
    rows = normal(50, *shape)
    read = client.create_embedding(None, rows).copy(quantize=form).export()
    assert (read.dtype, read.shape) == (np.float32, rows.shape)
    flat, errors = rows.reshape(50, -1), abs(read - rows).reshape(50, -1)
    allowed = np.ptp(flat, axis=1) / levels / 2 + abs(flat).max(axis=1) / 1000
    assert (errors.max(axis=1) <= allowed).all()


@every_form
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_rows_of_any_floats_are_quantised_as_their_float32(client, form, dtype):
    rows = normal(9, 4).astype(dtype)
    found, expected = (
        client.create_embedding(None, each).copy(quantize=form).export()
        for each in (rows, rows.astype(np.float32))
    )
    assert_same_bits(found, expected)


@every_form
def test_constant_rows_and_scalars_come_back_as_they_were(client, form):
    rows = np.float32([[0, 0, 0], [2.5, 2.5, 2.5], [-7, -7, -7]])
    assert_same_bits(client.create_embedding(None, rows).copy(quantize=form).export(), rows)
    scalars = table_of(client, [1, 2, 3], rows[:, 0]).copy(quantize=form)
    assert_same_bits(scalars.find([1, 2, 3]), rows[:, 0])


@every_form
def test_an_embedding_and_its_mirror_read_as_a_plain_one_of_the_same_floats(client, form, tmp_path):
    small = client.create_embedding(None, normal(300, 7)).copy(quantize=form)
    plain = client.create_embedding(None, small.export())
    ids = np.random.default_rng(1).integers(0, 300, (20, 6))
    reads = [
        lambda it: it.lookup(ids),
        lambda it: it.lookup(5),
        lambda it: it.lookup([]),
        lambda it: it.lookup(ids, max_norm=2),
        lambda it: it.lookup(ids, max_norm=2, out=np.zeros((20, 6, 7), np.float32)),
        lambda it: it.pool(ids, combiner="mean", weights=normal(20, 6), max_norm=2, padding_id=3),
        lambda it: it.export(),
    ]
    for reader in (small, small.mirror(tmp_path)):
        for read in reads:
            assert_same_bits(read(reader), read(plain))


@every_form
def test_a_table_and_its_mirror_read_as_a_plain_one_of_the_same_floats(client, form, tmp_path):
    keys = [f"item {n}" for n in range(100)]
    source = table_of(client, keys, normal(100, 7), "str", initializer=tt.Normal(std=1, seed=3))
    small = source.copy(quantize=form)
    plain = table_of(client, *small.export(), "str", initializer=tt.Normal(std=1, seed=3))
    asked = [["item 7", "new", "item 7"], ["other", "item 99", "item 0"]]
    reads = [
        lambda it: it.find(asked),
        lambda it: it.find(asked, 0.1),
        lambda it: it.find(asked, normal(7)),
        lambda it: it.find(asked, normal(2, 3, 7)),
        lambda it: it.find(asked, 0.1, out=np.zeros((2, 3, 7), np.float32)),
        lambda it: it.find_with_mask(asked, 0.1)[0],
        lambda it: it.find_with_mask(asked, None)[1],
        lambda it: it.contains(asked),
        lambda it: it.pool(asked, max_norm=1),
        lambda it: it.pool(asked, missing="skip"),
    ]
    for reader in (small, small.mirror(tmp_path)):
        for read in reads:
            assert_same_bits(read(reader), read(plain))
        for found_keys, rows in (reader.export(), *reader.scan(30)):
            assert_same_bits(rows, plain.find(found_keys))
    assert_same_bits(small.find(["new"]), source.find(["new"]))


def test_arrow_tables_have_the_floats(client):
    pytest.importorskip("pyarrow")
    small = table_of(client, [1, 2], normal(2, 3)).copy(quantize="int8")
    plain = table_of(client, *small.export())
    assert small.find_arrow([2, 9, 1]).equals(plain.find_arrow([2, 9, 1]))
    assert small.export_arrow().equals(plain.export_arrow())


def test_a_missing_key_with_no_default_is_named(client):
    small = table_of(client, [1, 2], normal(2, 3)).copy("small", quantize="int8")
    with pytest.raises(tt.NotFoundError, match=r"'small'.*the key 9 at position 1 is missing"):
        small.find([2, 9])


def test_an_answer_of_many_parts_gives_each_missing_key_its_own_default(client):
    small = table_of(client, np.arange(0, 100, 2), normal(50, 64)).copy(quantize="int8")
    keys, defaults = np.arange(45_000) % 100, normal(45_000, 64)
    expected = np.where(keys[:, None] % 2, defaults, small.find(np.arange(100), 0)[keys])
    assert_same_bits(small.find(keys, defaults), expected)


def test_a_batch_reads_quantised_and_plain_rows_together(client):
    plain = client.create_embedding(None, normal(20, 6))
    small, table = plain.copy(quantize="int4"), table_of(client, [1], normal(1, 6))
    small_table = table.copy(quantize="int8")
    batch = client.batch()
    batch.lookup(small, [3, 4], max_norm=1)
    batch.find(small_table, [1, 2], 0.5)
    batch.lookup(plain, [3])
    batch.pool(small, [[3, 4]])
    alone = [
        small.lookup([3, 4], max_norm=1),
        small_table.find([1, 2], 0.5),
        plain.lookup([3]),
        small.pool([[3, 4]]),
    ]
    for found, expected in zip(batch.run(), alone, strict=True):
        assert_same_bits(found, expected)


def test_a_handle_follows_its_name_to_a_quantised_copy_and_back(client):
    source = client.create_embedding(None, normal(5, 6))
    served = source.copy("served")
    for form in (None, "int8", "int4", None):
        expected = source.copy("served", quantize=form, replace=True).export()
        assert_same_bits(served.lookup(np.arange(5)), expected)


def test_a_saved_copy_loads_as_its_floats(client, tmp_path):
    small = client.create_embedding(None, normal(20, 6)).copy(quantize="int8")
    small.save(tmp_path / "rows.safetensors")
    loaded = client.load_embedding("loaded", tmp_path / "rows.safetensors")
    assert_same_bits(loaded.export(), small.export())
    assert loaded.info().quantize is None


@pytest.mark.parametrize(("form", "row_bytes"), [("int8", 72), ("int4", 36), ("float16", 128)])
def test_the_server_and_a_mirror_keep_only_the_small_rows(client, form, row_bytes, tmp_path):
    small = client.create_embedding(None, normal(1000, 64)).copy(quantize=form)
    info = small.info()
    assert (info.quantize, info.value_dtype, info.value_shape) == (form, "float32", (64,))
    assert (info.nbytes, info.mutable) == (1000 * row_bytes, False)
    with small.mirror(tmp_path):
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.array")) == info.nbytes


@every_form
def test_a_static_copy_stays_quantised_and_a_mutable_one_is_float32(client, form):
    small = table_of(client, np.arange(40), normal(40, 7)).copy(quantize=form)
    expected = small.find(np.arange(40))
    for options, quantize in ({}, form), ({"quantize": form}, form), ({"mutable": True}, None):
        again = small.copy(**options)
        assert again.info().quantize == quantize
        assert_same_bits(again.find(np.arange(40)), expected)
    again.insert([99], normal(1, 7))


def test_a_copy_in_another_form_quantises_the_floats(client):
    small = client.create_embedding(None, normal(9, 7)).copy(quantize="int8")
    expected = client.create_embedding(None, small.export()).copy(quantize="int4").export()
    assert_same_bits(small.copy(quantize="int4").export(), expected)


def test_the_same_copy_again_is_accepted_and_another_form_is_not(client):
    source = client.create_embedding(None, normal(9, 7))
    assert (
        source.copy("c", quantize="int8").info().uid == source.copy("c", quantize="int8").info().uid
    )
    with pytest.raises(tt.AlreadyExistsError, match="quantize='int8'"):
        source.copy("c", quantize="int4")


@pytest.mark.parametrize(
    ("form", "row", "cause"),
    [
        *((form, [1, value], "NaN or an infinity") for form in FORMS for value in (np.nan, np.inf)),
        ("float16", [1, 70_000], "float16's range"),
        ("int4", [-70_000, 1], "float16's range"),
        ("int4", [0, 1e7], "float16's range"),
        ("int8", [-3e38, 3e38], "more than float32"),
    ],
)
def test_a_row_that_cannot_be_quantised_is_named_and_nothing_is_made(client, form, row, cause):
    rows = normal(12, 2)
    rows[10] = row
    sources = {
        "id 10": client.create_embedding(None, rows),
        "key 'k'": table_of(client, list("abcdefghijkl"), rows, "str"),
    }
    for named, source in sources.items():
        for name in ("copy", None):
            with pytest.raises(tt.InvalidArgumentError, match=f"{named} cannot be .*{cause}"):
                source.copy(name, quantize=form)
    assert client.list_resources() == []


def test_only_a_static_copy_of_plain_floats_can_be_quantised(client):
    floats = client.create_embedding(None, normal(2, 2))
    record = client.create_table(key_dtype="int64", value_dtype={"x": "float32"})
    for source, options, cause in [
        (floats, {"quantize": "int2"}, "one of 'int8', 'int4', 'float16'"),
        (floats, {"quantize": "int8", "mutable": True}, "a quantised copy is static"),
        (client.create_embedding(None, [[1, 2]]), {"quantize": "int8"}, "plain rows of floats"),
        (record, {"quantize": "int8"}, "plain rows of floats"),
        (client.create_embedding(None, normal(2, 0)), {"quantize": "int8"}, "have elements"),
    ]:
        with pytest.raises(tt.InvalidArgumentError, match=cause):
            source.copy(**options)
