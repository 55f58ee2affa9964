import datetime
from decimal import Decimal

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import as_dict

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")

NOON = datetime.datetime(1970, 1, 2, 12)


@pytest.fixture(params=["memory", "parquet", "arrow", "arrows"])
def source_of(request, tmp_path):
    def source_of(**columns):
        table, path = pa.table(columns), tmp_path / f"t.{request.param}"
        if request.param == "memory":
            return pa.concat_tables([table[:1], table[1:]])
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=2)
        else:
            new = pa.ipc.new_file if request.param == "arrow" else pa.ipc.new_stream
            with new(path, table.schema) as writer:
                writer.write_table(table, max_chunksize=2)
        return path

    return source_of


def tensors(array):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(array)


@pytest.mark.parametrize(
    ("column", "options", "dtype", "expected"),
    [
        (pa.array([1, 2, 255], "uint8"), {}, "uint8", [1, 2, 255]),
        (pa.array([True, False, True]), {}, "bool", [True, False, True]),
        (pa.array(["a", "", "a"]).dictionary_encode(), {}, "str", ["a", "", "a"]),
        (
            pa.array([b"ab", b"\0\0", b"\xff\0"], pa.binary(2)),
            {},
            "bytes",
            [b"ab", b"\0\0", b"\xff\0"],
        ),
        (pa.array([[1], [2], [3]], pa.large_list(pa.int8())), {}, "int8", [[1], [2], [3]]),
        (pa.array([["a"], ["b"], ["c"]]), {}, "str", [["a"], ["b"], ["c"]]),
        (tensors(np.arange(6).reshape(3, 2, 1)), {}, "int64", [[[0], [1]], [[2], [3]], [[4], [5]]]),
        (pa.array([None, None, [1, None]]), {"fill_null": 7}, "int64", [[7, 7], [7, 7], [1, 7]]),
        (pa.array(["a", None, "b"]), {"fill_null": {"x": "?"}}, "str", ["a", "?", "b"]),
        (pa.array([2**53 + 1, None, 0]), {"fill_null": 0}, "int64", [2**53 + 1, 0, 0]),
        (pa.nulls(3), {"fill_null": 0.5}, "float64", [0.5] * 3),
        (pa.array([0.5, 1, 2]), {"value_dtype": "bfloat16"}, "bfloat16", [0.5, 1, 2]),
        (pa.array([Decimal(2**53 + 1)] * 3), {}, "int64", [2**53 + 1] * 3),
        (pa.array([Decimal("0.10")] * 3), {"value_dtype": "float64"}, "float64", [0.1] * 3),
        (pa.array([Decimal("0.10")] * 3), {"value_dtype": "str"}, "str", ["0.10"] * 3),
        (
            pa.array([NOON] * 3, pa.timestamp("ms")),
            {"value_dtype": "int64"},
            "int64",
            [129_600_000] * 3,
        ),
        (pa.array([NOON.date()] * 3), {"value_dtype": "int32"}, "int32", [1] * 3),
        (pa.array([NOON.date()] * 3), {"value_dtype": "str"}, "str", ["1970-01-02"] * 3),
    ],
)
def test_a_column_is_read_exactly(client, source_of, column, options, dtype, expected):
    table = client.load_table(None, source_of(id=[4, 5, 6], x=column), **options)
    assert (table.info().value_dtype, table.find([4, 5, 6]).tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": [1, 2, None]}, {"stack": True}, "row 3: the column 'x' has a null.*fill_null"),
        ({"x": ["a", "b", None]}, {"fill_null": 0}, "row 3.*0 is not one str"),
        ({"x": [[1], [2], [None]]}, {"value_dtype": "int8[1]"}, "row 3: the column 'x' has a null"),
        ({"x": [[1], [2], [3, 4]]}, {"stack": True}, "row 3: the column 'x' has a list of 2"),
        (
            {"x": [[1, 2], [3], [4, 5, 6]]},
            {"value_dtype": "int8[2]"},
            "row 2: the column 'x' has a list of 1",
        ),
        ({"x": [1, 2, 2**24 + 1]}, {"value_dtype": "float32"}, "row 3.*16777217"),
        ({"x": [b"a", b"b", b"\xff"]}, {"value_dtype": "str"}, "row 3.*xff"),
        ({"x": [NOON] * 3}, {"value_dtype": "float32"}, "'x' is 'timestamp.*cannot become float32"),
        ({"x": [Decimal("0.1")] * 3}, {"stack": True}, "'x' is 'decimal.*only numbers"),
        ({"x": [{"a": 1}] * 3}, {"value_dtype": "str"}, "'x' is 'struct.*value_dtype"),
        ({"id": [1, 2, None]}, {"fill_null": 0}, "row 3.*every row needs a key"),
        ({"id": [1.0, 2.0, 3.0]}, {}, "'id' is float64.*key_dtype"),
        ({"id": [1.0, 2.0, 2.0**53]}, {"key_dtype": "int64"}, "row 3"),
        ({"id": [1, 2, 2**31]}, {"key_dtype": "int32"}, "row 3.*2147483648"),
        ({"id": [[1], [2], [3]]}, {}, "'id' holds lists"),
        ({"id": [1, 2, 1]}, {}, "row 1 and row 3"),
    ],
)
def test_a_column_that_does_not_fit_is_refused(client, source_of, columns, options, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        client.load_table("t", source_of(**{"id": [1, 2, 3], "x": [1, 2, 3]} | columns), **options)
    assert client.list_resources() == []


@pytest.mark.parametrize(
    ("keys", "words"), [([1, 2], "only 'id'$"), ([None, 1], "'id' has a null")]
)
def test_keys_alone_are_no_table(client, source_of, keys, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        client.load_table(None, source_of(id=keys))


def test_columns_make_a_record_or_one_vector(client, source_of):
    source = source_of(when=[NOON], a=pa.array([1], "int8"), id=["k"], b=[[0.5, 2]])
    chosen = {"key_column": "id", "value_columns": ["b", 1]}
    record = client.load_table(None, source, **chosen, value_dtype={"b": "float32"})
    assert record.info().value_dtype == {"b": ("float32", (2,)), "a": "int8"}
    assert as_dict(client.load_table(None, source, **chosen, stack=True)) == {"k": [0.5, 2, 1]}


def test_a_list_column_is_a_matrix_once_it_is_chosen(client, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"id": [9, 8], "vector": [[1, 2], [3, 4]]}), path)
    with pytest.raises(tt.InvalidArgumentError, match=r"'id', 'vector'.*tensor="):
        client.load_embedding(None, path)
    assert client.load_embedding(None, path, tensor="vector").export().tolist() == [[1, 2], [3, 4]]


def test_a_far_year_in_sparks_timestamps_does_not_wrap(client, tmp_path):
    table = pa.table({"id": [1], "until": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    loaded = client.load_table(None, tmp_path / "t.parquet", value_dtype="str")
    assert as_dict(loaded) == {1: "9999-12-31 00:00:00.000000"}


def write_parts(folder, parts):
    for name, columns in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)


def test_a_folder_has_the_columns_of_its_parts_and_their_paths(client, tmp_path):
    write_parts(
        tmp_path,
        {
            "zip=007/year=2024/a.parquet": {"id": [1], "x": pa.array([1], "int8")},
            "zip=a%2Fb/year=2025/part-0": {"x": [2**40], "id": [2]},
            "zip=__HIVE_DEFAULT_PARTITION__/year=1/a.parquet": {"id": [3]},
            "_temporary/a.parquet": {"id": [4], "x": [4]},
        },
    )
    (tmp_path / "_SUCCESS").touch()
    loaded = client.load_table(None, tmp_path, fill_null={"x": -1, "zip": "?"})
    assert as_dict(loaded) == {1: (1, "007", 2024), 2: (2**40, "a/b", 2025), 3: (-1, "?", 1)}
    with pytest.raises(tt.InvalidArgumentError, match=r"row 1 of 'zip=__HIVE.*'x' has a null"):
        client.load_table(None, tmp_path, value_columns="x", stack=True)
    assert client.load_table(None, tmp_path).find_arrow([3]).to_pylist() == [
        {"x": None, "zip": None, "year": 1}
    ]


def test_parts_give_a_matrix_its_rows_in_the_order_of_their_numbers(client, tmp_path):
    write_parts(tmp_path, {f"part-{n}.parquet": {"v": [[n]]} for n in (10, 2, 1)})
    assert client.load_embedding(None, tmp_path).export().tolist() == [[1], [2], [10]]


@pytest.mark.parametrize(
    ("name", "columns", "words"),
    [
        ("b.parquet", {"id": [2], "x": ["a"]}, "b.parquet.*'x' is 'string', but 'int64'"),
        ("_delta_log/0.parquet", {"id": [2]}, "Delta"),
        ("notes.txt", None, "notes.txt.*not Parquet"),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused(client, tmp_path, name, columns, words):
    write_parts(
        tmp_path, {"a.parquet": {"id": [1], "x": [1]}} | ({name: columns} if columns else {})
    )
    (tmp_path / name).touch()
    with pytest.raises(tt.InvalidArgumentError, match=words):
        client.load_table(None, tmp_path)


def test_a_file_that_is_cut_short_is_refused(client, source_of):
    source = source_of(id=range(100), x=range(100))
    if not isinstance(source, pa.Table):
        source.write_bytes(source.read_bytes()[:-20])
        with pytest.raises(tt.InvalidArgumentError, match="cut short"):
            client.load_table(None, source)


@pytest.mark.parametrize("through_parquet", [False, True])
@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (None, {7: 0.5, 9: 1.5}),
        ([30, 4], {7: 0.5, 9: 1.5}),
        (pd.Index([30, 4], name="user"), {30: (7, 0.5), 4: (9, 1.5)}),
        (pd.RangeIndex(2, 6, 2, name="user"), {2: (7, 0.5), 4: (9, 1.5)}),
        (["oak", "elm"], {"oak": (7, 0.5), "elm": (9, 1.5)}),
    ],
)
def test_a_pandas_index_with_a_meaning_is_the_key(
    client, tmp_path, through_parquet, index, expected
):
    source = pd.DataFrame({"id": [7, 9], "x": [0.5, 1.5]}, index)
    if through_parquet:
        source.to_parquet(source := tmp_path / "t.parquet")
    assert as_dict(client.load_table(None, source)) == expected


def test_a_data_frame_may_hold_anything_in_the_columns_left_out(client):
    frame = pd.DataFrame(
        {
            "id": pd.Series([2**64 - 1, 1], dtype=object),
            "taste": list(np.eye(2, dtype="float32")),
            "city": pd.Categorical(["Oslo", "Lima"]),
            "age": [31, np.nan],
            "junk": [object(), 1],
        }
    )
    table = client.load_table(None, frame, value_columns=["taste", "city", "age"], fill_null=0)
    assert table.info().value_dtype == {"taste": ("float32", (2,)), "city": "str", "age": "float64"}
    assert table.find([2**64 - 1, 1])["age"].tolist() == [31, 0]
    with pytest.raises(tt.InvalidArgumentError, match=r"DataFrame.*'junk' does not hold"):
        client.load_table(None, frame, value_columns="junk")


def test_a_data_frame_of_a_matrix_gives_vectors(client):
    frame = pd.DataFrame(np.eye(2), ["oak", "elm"])
    assert as_dict(client.load_table(None, frame)) == {"oak": [1, 0], "elm": [0, 1]}
