"""A feature table's rows as tensors."""

import pytest

import tensortable as tt
from tests.client.columns.samples import EVERYTHING, IDS

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")


@pytest.fixture
def table(client):
    return client.load_table("t", EVERYTHING)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return tuple(map(plain, value)) if isinstance(value, ttt.Ragged) else value.tolist()


@pytest.mark.parametrize(
    ("name", "default", "expected"),
    [
        ("int8", -1, [-128, -1, 0, 127, -1]),
        ("dense", -1, [1, 2, 3, 4, -1]),
        ("duration", 5, [-1, 5, 0, 9, 5]),
        ("category", "?", ["b", "?", "a", "b", "?"]),
        ("vector", [8, 9], [[1, 2], [8, 9], [3, 9], [5, 6], [8, 9]]),
        ("ragged", -1, ([1, 2, -1, 3, 4], [0, 2, 2, 2, 5, 5])),
        ("even lists", [], ([1, 2, 3, 4, 5, 6, 7, 8], [0, 2, 4, 6, 8, 8])),
        ("texts", "?", (["a", "", "?", "é"], [0, 2, 2, 2, 4, 4])),
        ("lists of lists", 0, (([1, 2, 0], [0, 1, 1, 1, 3]), [0, 3, 3, 3, 4, 4])),
        ("map", {"value": 0}, ({"key": ["a", "b", ""], "value": [1, 0, 2]}, [0, 2, 2, 2, 3, 3])),
        ("numbers in a struct", {"a": 7, "b": 8}, {"a": [1, 7, 7, 7, 7], "b": [0.5, 8, 8, 2, 8]}),
    ],
)
def test_each_type_becomes_tensors_and_a_null_takes_its_default(table, name, default, expected):
    rows = table.find_arrow([*IDS, 99], [name])
    assert plain(ttt.to_tensors(rows, {name: default})) == {name: expected}
    with pytest.raises(tt.FailedPreconditionError, match=f"null in field '{name}'"):
        ttt.to_tensors(rows)


def test_a_ragged_column_feeds_an_embedding_bag(client):
    table = client.create_table("t", key_dtype="int64", value_dtype={"clicks": "list<int64>"})
    table.insert([1, 2, 3], {"clicks": [[0, 2], [], [1]]})
    values, offsets = ttt.to_tensors(table.find_arrow([9, 3, 2, 1])[1:])["clicks"]
    assert (values.dtype, offsets.dtype) == (torch.int64, torch.int64)
    weights = torch.tensor([[1.0], [10.0], [100.0]])
    local = torch.nn.EmbeddingBag.from_pretrained(weights, mode="sum", include_last_offset=True)
    remote = ttt.RemoteEmbeddingBag(
        client.create_embedding("e", weights), mode="sum", include_last_offset=True
    )
    for bag in (local, remote):
        assert bag(values, offsets).tolist() == [[10], [0], [101]]


def test_a_tensor_does_not_share_the_memory_of_the_arrow_table(table):
    rows = table.find_arrow(IDS, ["dense", "even lists"])
    tensors = ttt.to_tensors(rows)
    tensors["dense"].zero_()
    tensors["even lists"].values.zero_()
    assert rows == EVERYTHING.select(["dense", "even lists"])


def test_no_rows_give_empty_tensors(table):
    tensors = ttt.to_tensors(table.find_arrow([], ["int8", "ragged"]))
    assert plain(tensors) == {"int8": [], "ragged": ([], [0])}
    assert tensors["ragged"].values.dtype == torch.int16


@pytest.mark.parametrize(
    ("name", "default", "words"),
    [
        ("decimal", None, "no tensor holds"),
        ("int8", {"other": 0}, "a mapping from some of"),
        ("int8", {"int8": 300}, "does not fit"),
        ("ragged", {"ragged": [1]}, "one item"),
    ],
)
def test_what_no_tensor_can_hold_is_refused(table, name, default, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        ttt.to_tensors(table.find_arrow(IDS, [name]), default)
