"""What handles, listings and errors show to someone at a prompt."""

import asyncio
import copy
import pickle
import re
import traceback

import numpy as np
import pytest

import tensortable as tt
from tensortable._session import Session


@pytest.fixture
def users(client):
    table = client.create_table("users", key_dtype="str", value_dtype="float32", value_shape=2)
    table.insert(["a", "b", "c"], [[1, 1], [2, 2], [3, 3]])
    return table


@pytest.fixture
def words(client):
    return client.create_embedding("words", np.arange(12, dtype="int16").reshape(6, 2))


@pytest.fixture
def vocab(client):
    table = client.create_table("vocab", key_dtype="str", value_dtype="int64", mutable=False)
    table.initialize(["x", "y"], [7, 7])
    return table


def test_len_and_in_ask_the_server(client, users, words):
    cache = client.create_map()
    cache.insert([1, 2], 0)
    assert (len(users), len(words), len(cache)) == (3, 6, 1)
    assert ["a" in users, "z" in users, [1, 2] in cache, 1 in cache] == [True, False, True, False]


def test_in_takes_one_key_which_may_be_composite(client, users):
    with pytest.raises(tt.InvalidArgumentError, match="one key"):
        assert ["a", "b"] in users
    table = client.create_table(key_dtype={"shop": "str", "id": "int64"}, value_dtype="int8")
    table.insert([("oslo", 1)], [1])
    assert [("oslo", 1) in table, ("oslo", 2) in table] == [True, False]


def test_head_gives_the_first_few(client, users, words):
    keys, values = users.head(2)
    assert (len(keys), values.tolist()) == (2, users.find(keys).tolist())
    assert [len(users.head(n)[0]) for n in (0, 9)] == [0, 3]
    assert (words.head(2).tolist(), len(words.head()), len(words.head(9))) == (
        [[0, 1], [2, 3]],
        5,
        6,
    )
    cache = client.create_map()
    cache.insert_many(range(9), range(9))
    assert (cache.head(2), cache.head(0)) == ([(0, 0), (1, 1)], [])
    with pytest.raises(tt.InvalidArgumentError, match="n must be 0 or more"):
        users.head(-1)


def test_head_shows_a_null_as_none(client):
    pytest.importorskip("pyarrow")
    fields = {"age": "int32?", "tags": "list<str?>", "score": "float32?"}
    table = client.create_table(key_dtype="int64", value_dtype=fields)
    assert table.head()[1].dtype == table.dtype
    table.insert([1, 2], {"age": [None, 4], "tags": [["a", None], None], "score": [0.5, 1.5]})
    keys, values = table.head()
    assert values[keys.argsort()].tolist() == [(None, ["a", None], 0.5), (4, None, 1.5)]
    assert values.dtype["score"] == "float32"


def test_looking_at_a_handle_makes_no_call(client, container, users, words, monkeypatch):
    empty = client.create_map()
    monkeypatch.setattr(Session, "begin", None)
    assert (users.dtype, users.shape, words.dtype, words.shape) == ("f4", (None, 2), "i2", (6, 2))
    assert repr(users) == f"<Table 'users' in '{container}', str -> float32[2]>"
    assert repr(words) == f"<Embedding 'words' in '{container}', int16[6, 2]>"
    assert repr(empty) == f"<TensorMap (private) in '{container}', pinned>"
    for handle in (users, words, empty):
        assert handle
        assert np.array([handle, handle]).shape == (2,)
        assert repr(pickle.loads(pickle.dumps(copy.deepcopy(handle)))) == repr(handle)
        with pytest.raises(TypeError, match="not iterable"):
            iter(handle)
    monkeypatch.undo()


def test_torch_takes_a_handle_for_no_sequence(words, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(Session, "begin", None)
    assert torch.utils.data.default_convert({"words": words})["words"] is words
    with pytest.raises((TypeError, RuntimeError), match="Embedding"):
        torch.as_tensor(words)
    monkeypatch.undo()


def test_the_shape_follows_a_name_once_the_server_is_asked(client, words):
    client.create_embedding("words", np.zeros((9, 2), "int16"), replace=True)
    assert (len(words), words.shape) == (9, (9, 2))


def test_a_mirror_answers_all_these_itself(vocab, words, tmp_path, monkeypatch):
    table, matrix = vocab.mirror(tmp_path), words.mirror(tmp_path)
    monkeypatch.setattr(Session, "begin", None)
    assert (len(table), "x" in table, table.shape, table.head(1)[1]) == (2, True, (2,), [7])
    assert (len(matrix), matrix.dtype, matrix.head(1).tolist()) == (6, "int16", [[0, 1]])
    assert ("str -> int64" in repr(table), "int16[6, 2]" in repr(matrix)) == (True, True)
    monkeypatch.undo()


def test_in_asyncio_nothing_blocks_the_loop(server, container, vocab, tmp_path):
    async def main():
        async with tt.aio.connect(server.address, container=container) as client:
            table = await client.open_table("vocab")
            assert (bool(table), table.dtype, table.shape) == (True, "int64", (None,))
            assert (await table.head(1))[1] == [7]
            with pytest.raises(TypeError, match=r"await handle.size\(\)"):
                len(table)
            with pytest.raises(TypeError, match=r"await table.contains"):
                assert "x" in table
            mirror = await table.mirror(tmp_path)
            assert (len(mirror), "x" in mirror) == (2, True)
            with pytest.raises(tt.NotFoundError, match="did you mean 'vocab'") as caught:
                await client.open_table("vocav")
            assert len(traceback.extract_tb(caught.tb)) == 2

    asyncio.run(main())


def test_a_listing_is_a_list_that_prints_as_a_table(client, users, words):
    listed = client.list_resources()
    assert isinstance(listed, list)
    assert listed == [users.info(), words.info()] == pickle.loads(pickle.dumps(listed))
    header, first, _ = (re.split("  +", line) for line in repr(listed).splitlines())
    row, info = dict(zip(header, first, strict=True)), users.info()
    assert (row["NAME"], row["SIZE"], row["KEYS"]) == ("users", "3", "str")
    assert listed._repr_html_().count("<tr>") == 3
    assert f">{info.shards}</td>" in listed._repr_html_().partition(info.uid)[0]
    listed.append(7)
    assert (repr(listed)[-4:], listed._repr_html_()) == (", 7]", None)


def test_users_text_stays_text(client):
    name = "<script>\x1b[2J"
    table = client.create_table(name, key_dtype="int64", value_dtype={name: "int8"})
    listed = client.list_resources()
    assert "\x1b" not in repr(listed) + listed._repr_html_() + repr(table)
    assert (listed._repr_html_().count("&lt;script&gt;"), "<script" in listed._repr_html_()) == (
        2,
        False,
    )


def test_what_only_a_pin_keeps_is_listed_with_its_holder(client, container, words):
    with words.pin() as pinned, client.create_map():
        assert [each.name for each in client.list_resources(unnamed=True)] == ["words", None]
        client.reset()
        assert (client.list_resources(), container in client.list_containers()) == ([], False)
        left = {each.uid: each for each in client.list_all() if each.container == container}
        matrix = left[pinned.info().uid]
        assert (len(left), matrix.name, matrix.size, matrix.nbytes > 0) == (2, None, 6, True)
        assert [holder.pins for holder in matrix.holders] == [1]
    assert container not in {each.container for each in client.list_all()}


def test_a_load_that_is_still_open_is_listed(client):
    pyarrow = pytest.importorskip("pyarrow")
    with client.open_load("t", pyarrow.table({"id": [1], "x": [2.0]})):
        assert [(each.name, len(each.holders)) for each in client.list_resources(unnamed=True)] == [
            (None, 1)
        ]


@pytest.mark.parametrize(
    ("typed", "meant"), [("usres", "users"), ("USERS", "users"), ("word", "words"), ("items", None)]
)
def test_a_mistyped_name_gets_the_nearest_and_a_short_traceback(client, users, words, typed, meant):
    with pytest.raises(tt.NotFoundError) as caught:
        client.open_table(typed)
    assert str(caught.value).partition("; ")[2] == (f"did you mean {meant!r}?" if meant else "")
    assert len(traceback.extract_tb(caught.tb)) <= 4
    assert caught.value.reason is tt.Reason.RESOURCE_NOT_FOUND
