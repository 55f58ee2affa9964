"""pandas and Arrow data."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import stored

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

BIG = 2**53 + 1
PAIRS = pa.list_(pa.float32(), 2)


class OwnSeries(pd.Series):
    pass


def cases(**by_name):
    return [pytest.param(*case, id=name) for name, case in by_name.items()]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    cases(
        by_position=(pd.Series([5, 6], index=[1, 0]), "int8", [5, 6]),
        labels_like_attributes=(pd.Series([5, 6], index=["columns", "detach"]), "int8", [5, 6]),
        nullable=(pd.Series([BIG, 1], dtype="Int64"), "int64", [BIG, 1]),
        index=(pd.Index(["a\0", "é"]), "str", ["a\0", "é"]),
        categories=(pd.Series(["b", "a"], dtype="category"), "str", ["b", "a"]),
        arrow_backed=(pd.Series([BIG, 1], dtype="int64[pyarrow]"), "int64", [BIG, 1]),
        vectors=(pd.Series([np.ones(2), np.zeros(2)]), "float32", [[1, 1], [0, 0]]),
        mixed_frame=(pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}), "float32", [[1, 0.5], [2, 1.5]]),
        chunks=(pa.chunked_array([[BIG], [1]]), "int64", [BIG, 1]),
        slice_past_a_null=(pa.array([None, BIG, 1])[1:], "int64", [BIG, 1]),
        binary=(pa.array([b"a\0", b""]), "bytes", [b"a\0", b""]),
        strings_past_a_null=(pa.array(["x", None, "é", ""])[2:], "str", ["é", ""]),
        large_strings=(pa.array(["x", "yz", "a\0"], pa.large_string())[1:], "str", ["yz", "a\0"]),
        only_empty_strings=(pa.array(["", ""]), "str", ["", ""]),
        dictionary=(pa.array(["b", "a"]).dictionary_encode(), "str", ["b", "a"]),
        lists=(pa.array([[None, 0], [1, 2], [3, 4]], PAIRS)[1:], "float32", [[1, 2], [3, 4]]),
    ),
)
def test_columns_convert_exactly(client, values, dtype, expected):
    assert stored(client, values, dtype, shape=np.shape(expected)[1:]).tolist() == expected


def test_nan_in_a_column_of_floats_is_a_value(client):
    for values in (pd.Series([np.nan]), pa.array([np.nan])):
        assert np.isnan(stored(client, values, "float32")).all()


def in_a_tensor(lists):
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2]), lists)


@pytest.mark.parametrize(
    "values",
    cases(
        nullable=[pd.Series([1, None], dtype="Int64")],
        subclass=[OwnSeries([1, None], dtype="Float32")],
        categories=[pd.Series([1, None], dtype="category")],
        frame=[pd.DataFrame({"a": [1, None]}, dtype="Float32")],
        arrow_backed_lists=[pd.Series([[1, None]], dtype=pd.ArrowDtype(PAIRS))],
        array=[pa.array([1, None])],
        chunks=[pa.chunked_array([[1.0], [None]], pa.float32())],
        table=[pa.table({"a": [1.0, None]})],
        dictionary=[pa.array([1.0, None]).dictionary_encode(null_encoding="encode")],
        runs=[pa.RunEndEncodedArray.from_arrays([1, 2], [1.0, None])],
        lists=[pa.array([[1, None]], PAIRS)],
        tensors=[in_a_tensor(pa.array([[1, None]], PAIRS))],
        list_of_arrays=[[pa.array([1.0, None])]],
    ),
)
def test_a_null_never_becomes_nan(client, values):
    with pytest.raises(tt.InvalidArgumentError, match="no nulls"):
        stored(client, values, "float32")


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table])
@pytest.mark.parametrize(("dtype", "number"), [("float32", 2**24 + 1), ("float64", BIG)])
def test_integers_beside_a_column_of_floats_are_not_rounded(client, frame, dtype, number):
    with pytest.raises(tt.InvalidArgumentError, match=f"column 'id'.* no exact {dtype}"):
        stored(client, frame({"id": [number], "score": [0.5]}), dtype, shape=2)


def test_keys_that_pandas_has_made_floats_are_refused(client):
    table = client.create_table(key_dtype="int64", value_dtype="int64")
    with pytest.raises(tt.InvalidArgumentError, match="keys must be int64; got float64"):
        table.find(pd.Series([BIG, None]).dropna(), 0)


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "large_binary"])
def test_arrow_strings_are_keys(client, kind):
    table = client.create_table("words", key_dtype="str", value_dtype="int64")
    table.insert(["a", "é", ""], [1, 2, 3])
    keys = pa.array(["skipped", "é", "", "z", "a"], pa.string()).cast(kind)
    assert table.find(keys[1:], -1).tolist() == [2, 3, -1, 1]
    assert table.find(keys[:0], -1).tolist() == []
