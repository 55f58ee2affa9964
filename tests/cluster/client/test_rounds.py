"""Batches whose steps take their keys from earlier ones, which is a round for each level."""

import numpy as np
import pytest

import tensortable as tt
from tensortable._cluster.cluster import Attempt

TOKENS = [f"token {number}" for number in range(12)]


def version(client, shift, **options):
    """Each token's row is its place in TOKENS, but only if both come from one version."""
    ids = np.arange(len(TOKENS))
    vocab = client.create_table(key_dtype="str", value_dtype="int64", **options)
    vocab.insert(TOKENS, ids + shift)
    words = client.create_embedding(None, np.arange(-shift, len(ids))[:, None], **options)
    return {"vocab": vocab, "words": words}


def chain(client):
    vocab, words = client.open_table("vocab"), client.open_embedding("words")
    return client.batch().find(vocab, TOKENS).lookup(words, tt.Previous())


@pytest.fixture
def after_rounds(monkeypatch):
    """Each round of calls takes the first of these actions, and runs it afterwards."""
    actions, run = [], Attempt.run

    def run_then_act(attempt, calls):
        results = run(attempt, calls)
        if actions:
            actions.pop(0)()
        return results

    monkeypatch.setattr(Attempt, "run", run_then_act)
    return actions


@pytest.mark.parametrize("shards", [1, 3])
def test_a_publish_between_two_rounds_mixes_no_versions(client, other, after_rounds, shards):
    other.publish(version(other, 0, shards=shards))
    batch, new = chain(client), version(other, 5, shards=shards)
    batch.run()
    after_rounds.append(lambda: other.publish(new))
    ids, rows = batch.run()
    assert (ids[0], rows.ravel().tolist()) == (5, list(range(12)))


def test_the_steps_of_one_level_share_a_round(client, after_rounds):
    client.publish(version(client, 0, shards=3))
    batch = chain(client).find(client.open_table("vocab"), TOKENS)
    batch.lookup(client.open_embedding("words"), tt.Previous())
    after_rounds += [list] * 4
    batch.run()
    assert len(after_rounds) == 2


def test_a_later_round_refuses_no_id_by_a_remembered_layout(client, other):
    other.publish(version(other, 0, shards=3))
    batch = chain(client)
    batch.run()
    other.publish({"words": version(other, 5, shards=3)["words"]})
    other.open_table("vocab").insert(TOKENS[:1], [16])
    assert batch.run()[1][0].tolist() == [11]
