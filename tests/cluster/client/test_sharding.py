import ast
import re
from pathlib import Path

import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.sharding import SHARD_HASH_VERSION, grouped_by_shard, shards_of_keys
from tensortable_core.strings import Strings

TEXTS = [b"", b"\0", b"a", b"a\0", b"1234567", b"12345678", b"123456789", b"long" * 20, b"x" * 5000]


def strings(items):
    return Strings.from_bytes(DType.BYTES, items)


@pytest.mark.parametrize(
    ("keys", "shards"),
    [
        (np.int64([0, 1, 2, -1, 2**63 - 1, -(2**63)]), [99, 185, 145, 151, 142, 108]),
        (np.int32([0, 1, 2, -1, 2**31 - 1, -(2**31)]), [99, 185, 145, 151, 147, 122]),
        (np.uint64([0, 1, 2**63, 2**64 - 1]), [99, 185, 108, 151]),
        (strings(TEXTS), [158, 33, 60, 151, 43, 128, 220, 239, 98]),
    ],
    ids=["int64", "int32", "uint64", "strings"],
)
def test_the_hash_is_the_one_that_stored_shards_were_made_with(keys, shards):
    assert SHARD_HASH_VERSION == 1
    assert shards_of_keys(keys, 251).tolist() == shards


def test_a_strings_shard_does_not_depend_on_its_neighbours():
    alone = [shards_of_keys(strings([text]), 251)[0] for text in TEXTS]
    assert shards_of_keys(strings(TEXTS * 300), 251).tolist() == alone * 300


@pytest.mark.parametrize("stride", [1, 2, 3, 1000, 1024, 2**32, 2**46, "strings"])
def test_shards_are_within_a_twentieth_of_even(stride):
    numbers = np.arange(100_000)
    keys = strings([b"user-%d" % n for n in numbers]) if stride == "strings" else numbers * stride
    for count in (2, 3, 4, 7, 16):
        sizes = np.bincount(shards_of_keys(keys, count), minlength=count)
        assert np.abs(sizes / sizes.mean() - 1).max() < 0.05


def test_each_of_the_most_shards_gets_its_keys_in_their_order():
    shards = shards_of_keys(np.arange(5000), 256)
    order, spans = grouped_by_shard(shards, 256)
    for shard, positions in enumerate(order[span] for span in spans):
        assert positions.tolist() == np.flatnonzero(shards == shard).tolist()


def test_the_documented_program_and_vectors_give_the_same_shards():
    page = (Path(__file__).parents[3] / "docs/cluster-protocol.md").read_text()
    program = {}
    exec(re.search(r"```python\n(SEED.*?)```", page, re.DOTALL)[1], program)
    vectors = re.findall(r"^\| `(.+)` \| `(0x\w+)` \| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    assert len(vectors) == 9
    for text, tag, *shards in vectors:
        key = ast.literal_eval(text)
        keys = np.int64([key]) if isinstance(key, int) else strings([key])
        assert program["tag"](key) == int(tag, 16)
        assert [shards_of_keys(keys, count)[0] for count in (3, 251)] == list(map(int, shards))
    expected = [program["shard"](text, 251) for text in TEXTS]
    assert shards_of_keys(strings(TEXTS), 251).tolist() == expected
