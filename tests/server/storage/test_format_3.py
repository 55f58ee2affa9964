"""Every later version must open fixtures/format-3. It was written once, and is never made again.

"visits" gained "score" and "note" after its snapshot, and has records from before and after that.
"""

import datetime as dt
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from tests.server.storage.serving import serving

pa = pytest.importorskip("pyarrow")

FIXTURE = Path(__file__).parent / "fixtures" / "format-3"
TYPES = pa.table(
    {
        "count": pa.array([-7, None], pa.int32()),
        "city": pa.array(["Tromsø", None]).dictionary_encode(),
        "at": pa.array([1_700_000_000_123_456, None], pa.timestamp("us", "Europe/Oslo")),
        "day": [dt.date(2024, 2, 29), None],
        "price": pa.array([Decimal("-1.25"), None], pa.decimal128(20, 2)),
        "vector": pa.array([[0.5, None], None], pa.list_(pa.float32(), 2)),
        "tags": [["a", None, ""], []],
        "point": [{"x": 1, "label": None}, None],
        "counts": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
    }
)
KEYS = [("a", 1), ("b", 2), ("c", 3)]


@pytest.fixture
def client(data):
    with serving(shutil.copytree(FIXTURE, data)) as (_, connected):
        yield connected


def test_a_static_table_has_its_types_and_nulls(client):
    table = client.open_table("types")
    assert table.find_arrow([1, 2]) == TYPES
    assert table.info().key_columns == ("id",)


def test_fields_that_a_snapshot_or_a_record_lacks_are_null(client):
    assert client.open_table("visits").find_arrow(KEYS).to_pydict() == {
        "seen": [10, 20, 30],
        "tags": [["x"], None, ["z"]],
        "score": [None, None, 0.5],
        "note": [None, None, "new"],
    }


def test_the_event_time_still_orders_writes(client):
    table = client.open_table("visits")
    table.update(KEYS[:2], {"seen": [15, 15]})
    assert table.find_arrow(KEYS)["seen"].to_pylist() == [15, 20, 30]
    assert table.info().max_rows == 100
