import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import VALUE_DTYPES, assert_identical, awkward

# Users keep such bytes, so these must decode for ever.
VERSION_1 = bytes.fromhex(
    "54544d415001640a0e080512001a0807000000000000000a24080f1201021a0361c3a9221800000000000000"
    "00010000000000000003000000000000001210080c120201021a080000c03f000000c0121a080f12001a02ff"
    "00221000000000000000000200000000000000d03b848e"
)


@pytest.fixture
def tensors(client):
    return client.create_map("m")


def map_of(client, entries):
    made = client.create_map()
    for key, value in entries.items():
        made.insert(key, value)
    return made


def contents(tensors):
    return {key.item(): value.tolist() for key, value in tensors.items()}


@pytest.mark.parametrize("dtype", [dtype for dtype in VALUE_DTYPES if dtype != "str"])
def test_a_tensor_of_any_dtype_is_a_key_or_a_value_and_survives_encoding(client, tensors, dtype):
    tensor = awkward(dtype).reshape(2, 3)
    tensors.insert(tensor, tensor.T)
    for each in (tensors, client.decode_map(tensors.encode())):
        assert_identical(each.lookup(tensor), tensor.T)
        assert_identical(each.keys()[0], tensor)
        assert_identical(each.stack_keys(dtype), tensor[None])


def test_keys_are_equal_only_in_dtype_shape_and_bytes(tensors):
    keys = [0, 0.0, -0.0, np.nan, False, np.int32(0), np.uint64(0), [0], [[0]], "", "\0", [""]]
    keys += [np.zeros(0), np.zeros((0, 1)), ["ab", "c"], ["a", "bc"]]
    for number, key in enumerate(keys):
        tensors.insert(key, number)
    assert [tensors.lookup(key).item() for key in keys] == list(range(len(keys)))


def test_how_a_key_was_spelled_does_not_matter(tensors):
    for key, same in [(1, np.int64(1)), (1.5, np.array(1.5, ">f8")), ("é", "é".encode())]:
        tensors.insert(key, "中")
        assert_identical(tensors.lookup(same), np.array("中".encode(), object))


def test_a_list_of_integers_never_becomes_a_key_of_floats(tensors):
    tensors.insert([np.uint64(1), 2], 0)
    assert_identical(tensors.keys()[0], np.array([1, 2]))


def test_insert_says_whether_it_stored(tensors):
    assert tensors.insert(1, 10, overwrite=False) is True
    assert tensors.insert(1, 11, overwrite=False) is False
    assert contents(tensors) == {1: 10}
    assert tensors.insert(1, ["other"]) is True
    assert contents(tensors) == {1: [b"other"]}


@pytest.mark.parametrize("call", ["lookup", "erase"])
def test_a_missing_key_is_summarised_in_at_most_100_elements(tensors, call):
    assert tensors.has_key(np.arange(1000)) is False
    with pytest.raises(tt.InvalidArgumentError, match=r"int64 \(1000,\) \[0, 1, .* 99\.\.\.\]"):
        getattr(tensors, call)(np.arange(1000))


@pytest.mark.parametrize(
    ("keys", "problem"), [([], "empty"), ([1, 1.0], "float64"), ([1, (1,)], "one shape")]
)
def test_only_keys_of_one_dtype_and_shape_stack(tensors, keys, problem):
    for key in keys:
        tensors.insert(key, 0)
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        tensors.stack_keys("int64")


def test_a_write_shows_through_every_handle_but_not_in_a_copy(client, tensors):
    tensors.insert(1, 10)
    copy = tensors.copy()
    client.open_map("m").insert(2, 20)
    copy.erase(1)
    assert (contents(tensors), contents(copy)) == ({1: 10, 2: 20}, {})


def test_add_joins_the_keys_and_sums_the_shared_ones(client):
    left, right = map_of(client, {1: [1, 2], 2: "a"}), map_of(client, {1: [10, 20], 3: 0.5})
    assert contents(left.add(right)) == {1: [11, 22], 2: b"a", 3: 0.5}
    assert contents(left) == contents(left.add(left.zeros_like())) == {1: [1, 2], 2: b"a"}


@pytest.mark.parametrize(("mine", "theirs"), [(1, 1.0), (1, [1]), ("a", "b"), (True, True)])
def test_add_needs_numbers_of_one_dtype_and_shape(client, mine, theirs):
    with pytest.raises(tt.InvalidArgumentError, match=r"under the key int64 \(\) \[7\]"):
        map_of(client, {7: mine}).add(map_of(client, {7: theirs}))


def test_an_empty_map_encodes(client, tensors):
    decoded = client.decode_map(tensors.encode())
    assert (decoded.name, decoded.items()) == (None, [])


def test_version_1_always_decodes(client):
    decoded = client.decode_map(VERSION_1)
    assert decoded.size() == 2
    assert_identical(decoded.lookup(7), np.array([[1.5, -2]], np.float32))
    assert decoded.lookup(["a", "é"]).item() == b"\xff\0"


def test_bytes_cut_short_or_changed_anywhere_are_refused(client):
    for at, byte in enumerate(VERSION_1):
        for data in (VERSION_1[:at], VERSION_1[:at] + bytes([byte ^ 2]) + VERSION_1[at + 1 :]):
            with pytest.raises(tt.InvalidArgumentError, match="cannot decode"):
                client.decode_map(data)
