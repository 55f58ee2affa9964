"""Hashing and comparing string keys of very different lengths."""

import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import PaddedWords, rows_equal
from tensortable_core.strings import Strings

# Stored indexes, shards and initial rows rely on these.
TAGS = {
    b"": 18226006734257025366,
    b"a": 8489955538542667297,
    b"12345678": 7524545168209741276,
    b"123456789": 4873525984187971696,
    b"xyz" * 40: 9965311234809322559,
    b"\0" * 1000: 5561756773784552044,
}


def strings(items):
    return Strings.from_bytes(DType.BYTES, items)


@pytest.mark.parametrize("count", [1, 2, 6, 100])
def test_a_tag_does_not_depend_on_the_other_keys_of_its_batch(count):
    random, keys = np.random.default_rng(0), list(TAGS)
    for _ in range(30):
        batch = [keys[n] for n in random.integers(len(keys), size=count)]
        assert KeyBatch(strings(batch), np.uint64(7)).tags.tolist() == [TAGS[k] for k in batch]


def test_a_difference_is_seen_at_any_byte_of_a_long_key_among_short_ones():
    keys = [b"a"] * 60 + [b"b" * 30] * 10 + [b"c" * 200]
    assert len(PaddedWords(strings(keys)).bands) == 3
    for place in range(200):
        others = [*keys[:-1], b"c" * place + b"d" + b"c" * (199 - place)]
        assert rows_equal(strings(keys), strings(others)).tolist() == [True] * 70 + [False]


def test_one_long_key_does_not_pad_the_others():
    keys = strings([b"a"] * 10_000 + [b"b" * 100_000])
    assert sum(band.words.nbytes for band in PaddedWords(keys).bands) < 3 * keys.nbytes
