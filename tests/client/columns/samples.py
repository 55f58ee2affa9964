"""Arrow columns of every type, each with four rows."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pytest

pa = pytest.importorskip("pyarrow")

POINT = pa.struct([("x", pa.float32()), ("label", pa.string())])
UUIDS = [uuid.UUID(int=n).bytes for n in (1, 2, 3)]
TENSORS = pa.array([[1, 2, 3, 4], None, [5, 6, 7, 8], [0, 0, 0, 1]], pa.list_(pa.float32(), 4))

COLUMNS = {
    "bool": pa.array([True, None, False, True]),
    "int8": pa.array([-128, None, 0, 127], pa.int8()),
    "uint64": pa.array([2**64 - 1, None, 0, 1], pa.uint64()),
    "float16": pa.array(np.float16([0.5, 1, 2, 3]), mask=np.array([False, True, False, False])),
    "float64": pa.array([0.1, None, -0.0, float("inf")]),
    "dense": pa.array([1, 2, 3, 4], pa.int32()),
    "string": pa.array(["é\0", None, "", "x" * 100]),
    "dense string": pa.array(["a", "b", "", "d"]),
    "large_string": pa.array(["a", None, "", "c"], pa.large_string()),
    "binary": pa.array([b"\xff\0", None, b"", b"b"]),
    "fixed binary": pa.array([b"ab", None, b"\0\0", b"cd"], pa.binary(2)),
    "category": pa.array(["b", None, "a", "b"]).dictionary_encode(),
    "timestamp": pa.array([1, None, -5, 2**62], pa.timestamp("ns", "Europe/Oslo")),
    "seconds": pa.array([1, 2, 3, 4], pa.timestamp("s")),
    "date32": pa.array([dt.date(2024, 2, 29), None, dt.date(1, 1, 1), dt.date(1970, 1, 1)]),
    "date64": pa.array([0, None, 86_400_000, -86_400_000], pa.date64()),
    "time32": pa.array([0, None, 86_399, 5], pa.time32("s")),
    "time64": pa.array([0, None, 7, 5], pa.time64("us")),
    "duration": pa.array([-1, None, 0, 9], pa.duration("ms")),
    "decimal": pa.array(
        [Decimal("-1.25"), None, Decimal(0), Decimal("99.99")], pa.decimal128(4, 2)
    ),
    "whole decimal": pa.array([Decimal(n) for n in (-1, 0, 5, 99)], pa.decimal128(2, 0)),
    "wide decimal": pa.array([Decimal(-(10**37)), None, 0, 1], pa.decimal128(38, 0)),
    "decimal256": pa.array([Decimal(-(10**50)), None, 0, 1], pa.decimal256(60, 3)),
    "ragged": pa.array([[1, 2], None, [], [None, 3, 4]], pa.list_(pa.int16())),
    "even lists": pa.array([[1.0, 2.0], [3, 4], [5, 6], [7, 8]], pa.list_(pa.float32())),
    "texts": pa.array([["a", ""], None, [], [None, "é"]], pa.large_list(pa.string())),
    "lists of lists": pa.array([[[1], [], None], None, [], [[2, None]]]),
    "vector": pa.array([[1, 2], None, [3, None], [5, 6]], pa.list_(pa.float32(), 2)),
    "struct": pa.array([{"x": 1, "label": "a"}, None, {"x": None}, {"label": ""}], POINT),
    "numbers in a struct": pa.array([{"a": 1, "b": 0.5}, None, {"a": None}, {"b": 2.0}]),
    "structs": pa.array([[{"x": 1}, None], None, [], [{"label": "b"}]], pa.list_(POINT)),
    "map": pa.array([[("a", 1), ("b", None)], None, [], [("", 2)]], pa.map_("string", "int32")),
    "nothing": pa.nulls(4),
}
# Parquet has no way to write these.
ONLY_IN_ARROW = {
    "string_view": pa.array(["a" * 20, None, "", "c"], pa.string_view()),
    "list_view": pa.array([[1], None, [], [2, 3]], pa.list_view(pa.int64())),
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3, 4], ["a", None, "b"]),
    "uuid": pa.array([UUIDS[0], None, *UUIDS[1:]], pa.binary(16)).cast(pa.uuid()),
    "tensor": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2, 2]), TENSORS),
    "interval": pa.array([(1, 2, 3), None, (0, 0, 0), (-1, 0, 5)], pa.month_day_nano_interval()),
}
IDS = [10, 20, 30, 40]
EVERYTHING = pa.table({"id": IDS, **COLUMNS, **ONLY_IN_ARROW})


def rows_of(table):
    """The values by column. Python's own times lack nanoseconds, so those are text."""
    return {
        name: (
            column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column
        ).to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def assert_same(found, expected):
    assert found.schema == expected.schema
    found.validate(full=True)
    assert rows_of(found) == rows_of(expected)
