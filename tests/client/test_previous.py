"""Steps that take an earlier step's result as their keys."""

import asyncio

import numpy as np
import pytest

import tensortable as tt
from tensortable import Previous
from tensortable_core import limits
from tests.client.samples import assert_identical

MATRIX = np.arange(24, dtype=np.float32).reshape(6, 4)
TOKENS = ["elm", "fir", "oak", "elm"]
IDS = [2, 0, 1, 2]


@pytest.fixture
def vocab(client):
    table = client.create_table("vocab", key_dtype="str", value_dtype="int64")
    table.insert(["oak", "elm"], [1, 2])
    return table


@pytest.fixture
def words(client):
    return client.create_embedding("words", MATRIX)


def table_of(client, keys, values, **options):
    keys, values = np.asarray(keys), np.asarray(values)
    table = client.create_table(
        key_dtype=keys.dtype, value_dtype=values.dtype, value_shape=values.shape[1:], **options
    )
    table.insert(keys, values)
    return table


@pytest.mark.parametrize("tokens", [TOKENS, [TOKENS[:2], TOKENS[2:]], "oak", [], [[], []]])
def test_a_lookup_takes_the_ids_of_a_find_in_their_shape(client, vocab, words, tokens):
    ids, rows = client.batch().find(vocab, tokens, 0).lookup(words, Previous()).run()
    assert_identical(ids, vocab.find(tokens, 0))
    assert_identical(rows, MATRIX[ids])


def test_a_pool_takes_them_with_offsets_and_weights_or_as_a_bag_to_a_row(client, vocab, words):
    options = {"offsets": [0, 1, 1, 4], "weights": [1, 2, 3, 4], "combiner": "mean"}
    _, ragged, _, padded = (
        client.batch()
        .find(vocab, TOKENS, 0)
        .pool(words, Previous(), **options)
        .find(vocab, [TOKENS[:2], TOKENS[2:]], -1)
        .pool(words, Previous(), padding_id=-1)
        .run()
    )
    assert_identical(ragged, words.pool(IDS, **options))
    assert_identical(padded, np.stack([MATRIX[2], MATRIX[1] + MATRIX[2]]))


def test_a_step_is_named_from_the_start_or_from_the_end(client, vocab, words):
    batch = client.batch().find(vocab, "oak").find_with_mask(vocab, "fir", 5)
    batch.lookup(words, Previous(0)).lookup(words, Previous(-2)).lookup(words, Previous(0))
    for _ in range(2):
        assert [row[0] for row in batch.run()[2:]] == [4, 20, 4]


def test_a_chain_goes_through_strings_and_through_rows_of_ids(client, vocab, words):
    stems = table_of(client, ["oaks", "elms"], ["oak", "elm"])
    neighbors = client.create_embedding(None, np.int8([[0, 0], [3, 4], [5, 1]]))
    *_, near, pooled = (
        client.batch()
        .find(stems, ["elms", "firs", "oaks"], "?")
        .find(vocab, Previous(), 0)
        .lookup(neighbors, Previous())
        .pool(words, Previous())
        .run()
    )
    assert near.tolist() == [[5, 1], [0, 0], [3, 4]]
    assert_identical(pooled, MATRIX[near].sum(axis=1))


def test_a_field_of_a_record_is_named_unless_it_is_the_only_one(client, vocab, words):
    people = client.create_table(key_dtype="int64", value_dtype={"tree": "str", "row": "uint8"})
    people.insert([7], {"tree": ["elm"], "row": [3]})
    _, ids, rows, _, only = (
        client.batch()
        .find(people, [7, 8], {"row": 5})
        .find(vocab, Previous(0, "tree"), -1)
        .lookup(words, Previous(0, "row"))
        .find(people, [7], fields=["row"])
        .lookup(words, Previous())
        .run()
    )
    assert (ids.tolist(), rows[:, 0].tolist(), only[:, 0].tolist()) == ([2, -1], [12, 20], [12])
    for field, problem in [(None, "name one"), ("age", "and not 'age'")]:
        with pytest.raises(tt.InvalidArgumentError, match=f"step 1 of the batch.*{problem}"):
            client.batch().find(people, [7]).lookup(words, Previous(field=field)).run()


def test_oov_buckets_lead_to_the_rows_of_a_quantised_copy(client, vocab, words):
    static, small, buckets = vocab.copy(), words.copy(quantize="int8"), tt.OovBuckets(3, start=3)
    ids, rows, sums = (
        client.batch()
        .find(static, [TOKENS], buckets)
        .lookup(small, Previous(), max_norm=9)
        .pool(small, Previous(0))
        .run()
    )
    assert_identical(ids, static.find([TOKENS], buckets))
    assert_identical(rows, small.lookup(ids, max_norm=9))
    assert_identical(sums, small.pool(ids))


@pytest.mark.parametrize("initializer", [None, tt.Normal(1, seed=3)])
def test_a_quantised_table_fills_in_the_keys_that_it_lacks(client, vocab, initializer):
    rows = table_of(client, np.int32([1]), MATRIX[1:2], initializer=initializer)
    small, default = rows.copy(quantize="int8"), None if initializer else 7
    _, found = client.batch().find(vocab, TOKENS, 0).find(small, Previous(), default).run()
    assert_identical(found, small.find(IDS, default))


def test_answers_in_many_parts_are_joined_for_the_next_step(client):
    count = 400_000
    reverse = client.create_embedding(None, np.arange(1000)[::-1, None])
    ids = np.arange(count) % 1000
    first, second = client.batch().lookup(reverse, ids).lookup(reverse, Previous()).run()
    assert_identical(first[:, 0], 999 - ids)
    assert_identical(second, ids.reshape(count, 1, 1))


def test_a_batch_that_writes_reads_the_same_ids_before_and_after(client, vocab):
    trained = client.create_embedding(None, MATRIX, mutable=True, optimizer=tt.Sgd(1))
    batch = client.batch().find(vocab, ["elm"]).lookup(trained, Previous())
    batch.apply_gradients(trained, [2], np.ones((1, 4))).lookup(trained, Previous(0))
    _, before, _, after = batch.run()
    assert (before[0, 0], after[0, 0]) == (8, 7)


def test_a_bad_id_for_a_read_after_the_gradients_writes_nothing(client, vocab):
    trained = client.create_embedding(None, MATRIX, mutable=True, optimizer=tt.Sgd(1))
    batch = client.batch().find(vocab, ["fir"], 6).apply_gradients(trained, [2], np.ones((1, 4)))
    with pytest.raises(tt.InvalidArgumentError, match=r"step 2 of the batch.*id 6"):
        batch.lookup(trained, Previous(0)).run()
    assert trained.info().steps == 0


def test_gradients_for_the_table_of_ids_are_refused(client, vocab, words):
    batch = client.batch().apply_gradients(vocab, ["oak"], [1]).find(vocab, ["oak"])
    with pytest.raises(tt.InvalidArgumentError, match=r"step 0 of the batch.*floats"):
        batch.lookup(words, Previous()).run()


def test_it_works_from_asyncio(client, server, vocab, words):
    async def main():
        async with tt.aio.connect(server.address, container=vocab.container) as awaited:
            table, matrix = await awaited.open_table("vocab"), await awaited.open_embedding("words")
            await awaited.transports()
            batch = awaited.batch().find(table, TOKENS, 0).pool(matrix, Previous(), [0, 4])
            with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*float32"):
                await awaited.batch().lookup(matrix, [0]).lookup(matrix, Previous()).run()
            return await batch.run(), await batch.submit()

    for _, pooled in asyncio.run(main()):
        assert_identical(pooled, words.pool([IDS]))


def test_a_step_follows_a_source_whose_name_now_suits_it(client, words):
    source = table_of(client, ["oak"], [0.5])
    client.publish({"source": source})
    batch = client.batch().find(client.open_table("source"), ["oak"]).lookup(words, Previous())
    for dtype in (np.int32, np.int64):
        client.publish({"source": table_of(client, ["oak"], dtype([3]))}, replace=True)
        assert batch.run()[1].tolist() == [MATRIX[3].tolist()]


@pytest.mark.parametrize("step", [-2, 1, 2])
def test_a_step_that_does_not_come_before_is_refused_at_once(client, vocab, words, step):
    with pytest.raises(tt.InvalidArgumentError, match=r"step 0 of the batch.*is the first"):
        client.batch().lookup(words, Previous(step))
    batch = client.batch().find(vocab, "oak")
    with pytest.raises(tt.InvalidArgumentError, match=f"step 1 of the batch.*step {step} does not"):
        batch.lookup(words, Previous(step))
    assert batch.run() == [1]


def test_previous_is_only_for_the_keys_of_a_batchs_reads(client, vocab, words):
    with pytest.raises(tt.InvalidArgumentError, match="for the steps of a batch"):
        words.lookup(Previous())
    with pytest.raises(tt.InvalidArgumentError, match="step 1 of the batch: only a find"):
        client.batch().find(vocab, "oak").apply_gradients(words, Previous(), MATRIX[0])
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*offsets.*Previous"):
        client.batch().find(vocab, ["oak"]).pool(words, [0], Previous()).run()
    for arguments in [("0",), (True,), (0, 1), (0, "")]:
        with pytest.raises(tt.InvalidArgumentError, match="of Previous"):
            Previous(*arguments)


def test_a_result_that_cannot_be_keys_is_refused_with_both_steps(client, vocab, words):
    trained = client.create_embedding(None, MATRIX, mutable=True, optimizer=tt.Sgd(1))
    flags, names = table_of(client, [1], [True]), table_of(client, [1], ["oak"])
    sources = {
        "applies gradients": client.batch().apply_gradients(trained, [0], MATRIX[:1]),
        "gives float32; they must be integers": client.batch().pool(words, [[0]]),
        "gives float32": client.batch().lookup(words.copy(quantize="int8"), [0]),
        "gives bool": client.batch().find(flags, [1]),
        "gives str": client.batch().find(names, [1]),
    }
    for problem, batch in sources.items():
        with pytest.raises(tt.InvalidArgumentError, match=f"step 1 of .*step 0, which {problem}"):
            batch.lookup(words, Previous()).run()
    with pytest.raises(tt.InvalidArgumentError, match="gives int64; they must be str"):
        client.batch().find(vocab, "oak").find(vocab, Previous()).run()
    with pytest.raises(tt.InvalidArgumentError, match="have no field 'id'"):
        client.batch().find(vocab, "oak").lookup(words, Previous(field="id")).run()
    assert trained.info().steps == 0


def test_nullable_fields_and_composite_keys_are_refused(client, vocab, words):
    pa = pytest.importorskip("pyarrow")
    nullable = client.load_table(None, pa.table({"k": [1, 2], "id": [1, None]}), key_column="k")
    pairs = client.create_table(key_dtype={"a": "int64", "b": "int64"}, value_dtype="int64")
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*nullable"):
        client.batch().find(nullable, [1]).lookup(words, Previous()).run()
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*key columns"):
        client.batch().find(vocab, ["oak"]).find(pairs, Previous(), 0).run()


def test_find_arrow_gives_no_keys_as_its_nulls_would_become_zeros(client, vocab, words):
    pytest.importorskip("pyarrow")
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of .*use find with a default"):
        client.batch().find_arrow(vocab, TOKENS).lookup(words, Previous()).run()


def test_ids_are_cast_to_a_tables_keys_only_without_loss(client, server, vocab):
    narrow = table_of(client, np.int32([1, 2]), [10, 20])
    assert client.batch().find(vocab, TOKENS, 1).find(narrow, Previous()).run()[1].sum() == 60
    with pytest.raises(
        tt.InvalidArgumentError, match=r"step 1 of .*position 1 does not fit in int32"
    ):
        client.batch().find(vocab, TOKENS, 2**32 + 1).find(narrow, Previous()).run()
    with (
        tt.connect(server.address, casting="no") as strict,
        pytest.raises(tt.InvalidArgumentError, match=r'step 1 of the batch.*casting is "no"'),
    ):
        strict.batch().find(vocab, TOKENS, 1).find(narrow, Previous()).run()


def test_a_failure_names_the_step_that_met_it(client, vocab, words):
    with pytest.raises(tt.NotFoundError, match=r"step 0 of the batch.*'fir'"):
        client.batch().find(vocab, TOKENS).lookup(words, Previous()).run()
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 .*id 6 at position \(0, 1\) is out"):
        client.batch().find(vocab, [TOKENS], 6).lookup(words, Previous()).run()
    with pytest.raises(tt.InvalidArgumentError, match=r"step 1 of the batch.*end at the number"):
        client.batch().find(vocab, TOKENS, 0).pool(words, Previous(), [0, 3]).run()


def test_a_chain_that_multiplies_its_keys_is_refused_before_they_are_gathered(client):
    wide = client.create_embedding(None, np.zeros((1, 1000), np.int64))
    batch = client.batch().lookup(wide, [0] * 40)
    batch.lookup(wide, tt.Previous()).lookup(wide, tt.Previous())
    with pytest.raises(tt.ResourceExhaustedError, match=r"step 1 of the batch.*at most 256 MiB"):
        batch.run()
    assert wide.info().hits <= 40


def test_keys_count_against_the_limit_for_each_step_that_takes_them(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINKED_BYTES", 100)
    ids = client.create_embedding(None, np.zeros((1, 1), np.int64))
    batch = client.batch().lookup(ids, [0] * 10).lookup(ids, tt.Previous())
    batch.run()
    with pytest.raises(tt.ResourceExhaustedError, match="keys from earlier steps"):
        batch.lookup(ids, tt.Previous(0)).run()
