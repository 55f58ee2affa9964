"""Tables whose values have named fields."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import VALUE_DTYPES, assert_identical, awkward

FIELDS = {"new": "bool", "price": "float32", "city": "str", "taste": ("float64", (2,))}
# Not in the table's order.
COLUMNS = {
    "taste": [[1.0, 2.0], [3.0, 4.0]],
    "city": ["Oslo", "Köln"],
    "price": [0.5, 1.5],
    "new": [True, False],
}


@pytest.fixture
def shops(client):
    return client.create_table(key_dtype="int64", value_dtype=FIELDS)


def columns(records):
    return {name: records[name].tolist() for name in records.dtype.names}


def structured():
    dtype = [("taste", ">f4", (2,)), ("city", "U9"), ("price", "f8"), ("new", "?")]
    return np.array(list(zip(*COLUMNS.values(), strict=True)), dtype)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: COLUMNS, id="mapping"),
        pytest.param(structured, id="structured array"),
        pytest.param(lambda: pytest.importorskip("pandas").DataFrame(COLUMNS), id="DataFrame"),
        pytest.param(lambda: pytest.importorskip("pyarrow").table(COLUMNS), id="Arrow table"),
    ],
)
def test_fields_are_matched_by_name(shops, make):
    shops.insert([1, 2], make())
    records = shops.find([1, 2])
    assert records.dtype.names == tuple(FIELDS)
    assert columns(records) == COLUMNS
    assert all(records[name].flags.aligned and records[name].flags.writeable for name in FIELDS)


def test_a_record_can_hold_every_dtype(client):
    table = client.create_table(key_dtype="int64", value_dtype={d: d for d in VALUE_DTYPES})
    table.insert(range(6), {dtype: awkward(dtype) for dtype in VALUE_DTYPES})
    records = table.find(range(6))
    for dtype in VALUE_DTYPES:
        assert_identical(records[dtype].copy(), awkward(dtype))


def test_what_comes_out_can_go_back_in(client, shops):
    shops.insert([1, 2], COLUMNS)
    other = client.create_table(key_dtype="int64", value_dtype=shops.info().value_dtype)
    other.assign(*shops.export())
    other.insert(3, shops.find(2))
    other.insert(4, shops.find([1])[0])
    assert columns(other.find([1, 2])) == columns(other.find([4, 3])) == COLUMNS


def test_fields_left_out_of_a_default_are_zero_or_empty(shops):
    shops.insert([1, 2], COLUMNS)
    records = shops.find([[8, 2, 9]], {"price": [[7.0, 8.0, 9.0]]})
    assert columns(records) == {
        "new": [[False, False, False]],
        "price": [[7, 1.5, 9]],
        "city": [["", "Köln", ""]],
        "taste": [[[0, 0], [3, 4], [0, 0]]],
    }
    assert columns(shops.find(8, {})) == {"new": False, "price": 0, "city": "", "taste": [0, 0]}


def test_no_records_can_be_written_and_read(shops):
    shops.insert([], {name: [] for name in FIELDS})
    assert shops.find([])["taste"].shape == shops.export()[1]["taste"].shape == (0, 2)


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({**COLUMNS, "size": [1, 2]}, "no field 'size'"),
        ({"price": [1.0, 2.0]}, "'new' is missing"),
        ({**COLUMNS, "taste": [1.0, 2.0]}, "field 'taste'.* shape"),
        ({**COLUMNS, "city": [1, 2]}, "field 'city'.* must be str"),
        ([1, 2], "must be a mapping"),
    ],
)
def test_a_bad_record_is_refused_by_the_name_of_its_field(shops, values, problem):
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        shops.insert([1, 2], values)
    assert shops.size() == 0


@pytest.mark.parametrize("default", [0, {"prize": 1.0}])
def test_a_default_must_be_a_mapping_of_known_fields(shops, default):
    with pytest.raises(tt.InvalidArgumentError, match="default"):
        shops.find([1], default)


def test_a_frames_fields_may_have_any_names_but_not_the_same_twice(client):
    pd = pytest.importorskip("pandas")
    fields = {"column_names": "int64", "columns": "int64"}
    table = client.create_table(key_dtype="int64", value_dtype=fields)
    table.insert([1], pd.DataFrame([[5, 6]], columns=list(fields)))
    assert table.find(1).item() == (5, 6)
    with pytest.raises(tt.InvalidArgumentError, match="given twice"):
        table.insert([1], pd.DataFrame([[5, 6, 7]], columns=[*fields, "columns"]))
