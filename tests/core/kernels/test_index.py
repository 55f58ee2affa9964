import numpy as np
import pytest

from tensortable_core.kernels.index import Index, hash_integers

LAST_TAG = 2**64 - 1


def tags_of(numbers):
    return hash_integers(np.asarray(numbers), np.uint64(7))


def probe_lengths(index):
    """For each entry, the slots that a search for it looks at."""
    (slots,) = index.slots[:, 1].nonzero()
    bits = len(index.slots).bit_length() - 1
    homes = index.slots[slots, 0].view(np.uint64) >> np.uint64(64 - bits)
    return (slots - homes.astype(np.int64)) % len(index.slots) + 1


@pytest.mark.parametrize(
    "tags",
    [
        pytest.param(tags_of(range(1024)), id="spread"),
        pytest.param(np.arange(64, dtype=np.uint64), id="all at the first slot"),
        pytest.param(np.uint64(LAST_TAG) - np.arange(64, dtype=np.uint64), id="all at the last"),
        pytest.param((np.arange(-32, 32) << 55).view(np.uint64), id="around the end"),
    ],
)
def test_adding_and_removing_agree_with_a_dict(tags):
    random, index = np.random.default_rng(0), Index.with_room_for(len(tags))
    rows, present = np.arange(len(tags)), np.zeros(len(tags), bool)
    for _ in range(60):
        flipped = random.random(len(tags)) < random.random()
        index.remove(tags[flipped & present], rows[flipped & present])
        index.add(tags[flipped & ~present], rows[flipped & ~present])
        present ^= flipped
        assert index.find(tags, None).tolist() == np.where(present, rows, -1).tolist()
        assert np.count_nonzero(index.slots[:, 1]) == present.sum()


def test_a_run_wraps_from_the_last_slot_to_the_first_and_closes_up_again():
    index, tags = Index.with_room_for(4), np.uint64(LAST_TAG) - np.arange(3, dtype=np.uint64)
    for row in range(3):
        index.add(tags[row : row + 1], np.array([row]))
    assert index.slots[:, 1].nonzero()[0].tolist() == [0, 1, 7]
    index.remove(tags[:1], np.array([0]))
    assert index.slots[:, 1].nonzero()[0].tolist() == [0, 7]
    assert index.find(tags, None).tolist() == [-1, 1, 2]


def test_the_tag_zero_is_not_mistaken_for_an_empty_slot():
    index, zero = Index.with_room_for(1), np.zeros(1, np.uint64)
    assert index.find(zero, None).tolist() == [-1]
    index.add(zero, np.array([0]))
    assert index.resized(100).find(zero, None).tolist() == [0]


def test_resizing_keeps_every_entry_and_leaves_the_original_readable():
    rows = np.arange(70_000)
    index = Index.with_room_for(len(rows))
    index.add(tags_of(rows), rows)
    resized = index.resized(4 * len(rows))
    assert resized.room >= 4 * len(rows)
    assert np.array_equal(resized.find(tags_of(rows), None), rows)
    assert np.array_equal(index.find(tags_of(rows), None), rows)


@pytest.mark.parametrize("stride", [1, -1, 10**9, *(1 << bits for bits in range(8, 51, 6))])
def test_strided_keys_spread_like_random_ones(stride):
    rows = np.arange(8192)
    index = Index.with_room_for(len(rows))
    index.add(tags_of(rows * stride), rows)
    # Half full, random keys average 1.5.
    assert probe_lengths(index).mean() < 2


def test_churn_leaves_probes_exactly_as_long_as_in_a_fresh_index():
    rows, index = np.arange(1024), Index.with_room_for(1024)
    keys = rows.copy()
    index.add(tags_of(keys), rows)
    for step in range(200):
        some = rows[step % 4 :: 4]
        index.remove(tags_of(keys[some]), some)
        keys[some] += 1024
        index.add(tags_of(keys[some]), some)
    fresh = Index.with_room_for(1024)
    fresh.add(tags_of(keys), rows)
    assert probe_lengths(index).sum() == probe_lengths(fresh).sum()
    # The same slots are taken, so a search for a missing key is no longer either.
    assert np.array_equal(index.slots[:, 1] > 0, fresh.slots[:, 1] > 0)
