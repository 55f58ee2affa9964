"""A map's calls on many entries, and its files."""

import asyncio
import gzip
import itertools

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels import tensor_map
from tests.client.samples import VALUE_DTYPES, assert_identical, awkward
from tests.client.test_maps import VERSION_1, contents

MIXED = [0, 0.0, False, np.int32(0), 2**63, [0], [[0]], "", b"\0", [""], ["ab", "c"], ["a", "bc"]]
MIXED += [np.zeros(0), np.zeros((0, 1)), np.zeros((2, 0), "S"), [["é", ""], ["x", "yz"]]]


@pytest.fixture
def cache(client):
    return client.create_map("m")


def test_an_item_means_what_it_would_alone_whatever_the_others_are(cache):
    assert cache.insert_many(MIXED, MIXED[::-1]).tolist() == [True] * len(MIXED)
    assert cache.size() == len(MIXED)
    for key, value in zip(MIXED, cache.lookup_many(MIXED), strict=True):
        assert_identical(value, cache.lookup(key))
    cache.erase_many(cache.keys())
    assert cache.size() == 0


@pytest.mark.parametrize(
    "keys",
    [[1, -2], [1, 2**63], ["a", "é"], [b"a", b""], np.array(["a", "bc"]), np.array([["a"], ["b"]])],
)
def test_keys_of_one_type_are_those_of_single_calls(cache, keys):
    cache.insert_many(keys, iter([10, 20]))
    assert [cache.lookup(key) for key in keys] == [10, 20]


@pytest.mark.parametrize("dtype", [dtype for dtype in VALUE_DTYPES if dtype != "str"])
def test_a_stack_gives_an_entry_for_each_slice(cache, dtype):
    stack = awkward(dtype).reshape(2, 3)
    cache.insert_many(np.int32([1, 2]), stack)
    cache.insert_many(range(6), awkward(dtype))
    values = cache.lookup_many(np.int32([2, 3, 1]), None)
    assert values.pop(1) is None
    for value, row in zip(values, stack[::-1], strict=True):
        assert_identical(value, row)
        assert (value.flags.writeable, value.flags.aligned) == (True, True)
    for number, value in enumerate(cache.lookup_many(range(6))):
        assert_identical(value, awkward(dtype)[number, ...])


def test_values_of_one_size_keep_their_own_dtypes_and_shapes(cache):
    values = [np.ones((2, 3), "int32"), np.ones((3, 2), "int32"), np.ones((2, 3), "float32")]
    cache.insert_many([0, 1, 2], values)
    for found, value in zip(cache.lookup_many([0, 1, 2]), values, strict=True):
        assert_identical(found, value)


def test_a_missing_key_raises_or_gets_the_default_itself(cache):
    cache.insert(1, 10)
    with pytest.raises(tt.InvalidArgumentError, match=r"no key int64 \(\) \[2\]") as caught:
        cache.lookup_many([1, 2])
    assert caught.value.reason == "KEY_NOT_FOUND"
    assert cache.lookup_many([2, 1, 1], default="none") == ["none", 10, 10]
    assert (cache.info().hits, cache.info().misses) == (3, 2)


def test_repeats_end_as_if_inserted_in_turn(cache):
    cache.insert_many([1, 1], [10, 11])
    stored = cache.insert_many([1, 2, 2, 3], [12, 20, 21, 30], overwrite=False)
    assert stored.tolist() == [False, True, False, True]
    assert contents(cache) == {1: 11, 2: 20, 3: 30}
    assert cache.insert_many([3, 1], [0, 0], overwrite=False).tolist() == [False, False]


def test_an_erasure_is_all_or_nothing(cache):
    cache.insert_many([1, 2, 3], [10, 20, 30])
    with pytest.raises(tt.InvalidArgumentError, match="no key"):
        cache.erase_many([1, 4])
    cache.erase_many([2, 2])
    assert contents(cache) == {1: 10, 3: 30}
    cache.erase_many([1, 4], missing_ok=True)
    assert contents(cache) == {3: 30}


def test_no_keys_are_fine(cache):
    assert (cache.insert_many([], []).tolist(), cache.lookup_many(np.zeros((0, 2)))) == ([], [])
    cache.erase_many([])


def test_an_answer_of_many_parts_keeps_its_order(cache):
    values = [np.full(size, size, "int32") for size in (200_000, 1, 70_000, 70_000, 2)]
    cache.insert_many(range(5), values)
    found = cache.lookup_many([9, 0, 9, 1, 2, 3, 4, 0], np.zeros(0))
    assert list(map(len, found)) == [0, 200_000, 0, 1, 70_000, 70_000, 2, 200_000]
    assert all((value == len(value)).all() for value in found)


@pytest.mark.parametrize(
    ("keys", "values", "problem"),
    [
        ([1, 2], [1], "a value for each of 2 keys; got 1"),
        ("ab", [1, 2], "a list of keys"),
        (np.int64(1), [1], "a list of keys"),
        ({1: 2}, [1], "a list of keys"),
        ([1, 2], [1, None], "at position 1: value"),
        (["a", "\ud800"], [1, 2], "at position 1: .*surrogate"),
    ],
)
def test_bad_input_stores_nothing(cache, keys, values, problem):
    with pytest.raises(tt.InvalidArgumentError, match=f"map 'm'.*{problem}"):
        cache.insert_many(keys, values)
    assert cache.size() == 0


def test_too_many_keys_are_refused_even_if_they_never_end(cache):
    for keys in (itertools.count(), np.zeros(tensor_map.MAX_MAP_KEYS + 1, "int8")):
        with pytest.raises(tt.InvalidArgumentError, match="at most 1,048,576 keys"):
            cache.lookup_many(keys)


def test_a_write_leaves_a_copy_alone(cache):
    cache.insert_many([1, 2], [10, 20])
    copy = cache.copy()
    cache.insert_many([1, 3], [11, 30])
    copy.erase_many([2])
    assert (contents(cache), contents(copy)) == ({1: 11, 2: 20, 3: 30}, {1: 10})


@pytest.mark.parametrize("name", ["m.ttmap", "m.ttmap.gz"])
def test_a_saved_map_has_its_encoding_and_loads_back(client, cache, tmp_path, name):
    cache.insert_many(MIXED, MIXED)
    cache.insert_many(range(1, 4), np.ones((3, 40_000)))
    cache.save(path := tmp_path / name)
    data = path.read_bytes()
    assert (gzip.decompress(data) if name.endswith("gz") else data) == cache.encode()
    assert client.load_map(None, path).encode() == cache.encode()
    assert client.load_map("again", path).info().refcount == 1


@pytest.mark.parametrize("length", [1, 200, 70_000])
@pytest.mark.parametrize("rank", [0, 1])
def test_strings_of_one_length_are_listed_and_encoded_as_they_were_stored(
    client, cache, length, rank
):
    words = [letter * length for letter in (b"a", b"b", b"c")]
    tensors = [[word] for word in words] if rank else words
    cache.insert_many(tensors, tensors)
    for each in (cache, client.decode_map(cache.encode())):
        pairs = [(key.tolist(), value.tolist()) for key, value in each.items()]
        assert pairs == list(zip(tensors, tensors, strict=True))


def test_a_load_takes_a_name_only_with_replace(client, cache, tmp_path):
    (path := tmp_path / "old").write_bytes(VERSION_1)
    with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
        client.load_map("m", path)
    assert cache.size() == 0
    client.load_map("m", path, replace=True)
    assert cache.lookup(7).tolist() == [[1.5, -2]]


@pytest.mark.parametrize("data", [b"", b"word\n", VERSION_1[:-1], VERSION_1[:9] + VERSION_1[10:]])
def test_a_damaged_file_leaves_nothing_behind(client, tmp_path, data):
    (path := tmp_path / "bad").write_bytes(data)
    with pytest.raises(tt.InvalidArgumentError, match=r"the file .*bad.*cannot decode") as caught:
        client.load_map("m", path)
    assert (caught.value.reason, client.list_resources(unnamed=True)) == ("BAD_FILE", [])


def test_a_maps_file_is_never_mixed_up_with_a_tables(client, cache, tmp_path):
    with pytest.raises(tt.InvalidArgumentError, match="cannot be saved as 'parquet'"):
        cache.save(tmp_path / "m.parquet")
    cache.save(tmp_path / "m")
    with pytest.raises(tt.InvalidArgumentError, match="load_map"):
        client.load_table("t", tmp_path / "m")


def test_the_calls_can_be_awaited(server, container, client, tmp_path):
    async def main():
        async with tt.aio.connect(server.address, container=container) as awaited:
            cache = await awaited.create_map()
            await cache.insert_many([1, 2], [10, 20])
            await cache.erase_many([1])
            await cache.save(tmp_path / "m")
            return await (await awaited.load_map("m", tmp_path / "m")).lookup_many([1, 2], None)

    assert asyncio.run(main()) == [None, 20]
