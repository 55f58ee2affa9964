"""A job that restarts runs its set-up again, and keeps what it has trained."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import floats

MATRIX = np.ones((4, 2), "float32")
TRAINED = {"mutable": True, "optimizer": tt.Sgd(1), "exist_ok": True}


@pytest.fixture
def words(tmp_path):
    (path := tmp_path / "words.vec").write_text("2 2\na 1 2\nb 3 4\n")
    return path


def test_an_embedding_is_found_with_its_trained_rows(client, tmp_path):
    np.save(path := tmp_path / "matrix.npy", MATRIX)
    first = client.create_embedding("e", MATRIX, **TRAINED)
    first.apply_gradients([0], [[1, 1]])
    first.configure(optimizer=tt.Sgd(0.5))
    for again in (
        client.create_embedding("e", MATRIX, **TRAINED),
        client.load_embedding("e", path, **TRAINED),
    ):
        assert again.lookup(0).tolist() == [0, 0]
        assert again.info().optimizer == tt.Sgd(0.5)


def test_ranks_that_race_get_one_embedding(client, background):
    made = [background(client.create_embedding, "e", MATRIX * n, **TRAINED) for n in range(4)]
    assert len({each.result().info().uid for each in made}) == 1


def test_a_loaded_table_trains_and_is_found_again(client, words):
    for expected in ([[0, 1], [-1, -1]], [[-1, 0], [-2, -2]]):
        table = client.load_table("words", words, initializer=tt.Zeros(), **TRAINED)
        table.apply_gradients(["a", "new"], np.ones((2, 2)))
        assert table.find(["a", "new"]).tolist() == expected


def test_a_table_is_found_by_its_first_initializer_or_its_present_one(client, words):
    normal = tt.Normal(1, seed=3)
    for _ in range(2):
        client.load_table("words", words, **TRAINED).configure(initializer=normal)
    table = client.load_table("words", words, initializer=normal, **TRAINED)
    assert table.info().initializer == normal


def test_a_new_initializer_reaches_every_handle_at_once(server, container, client):
    table, keys = floats(client, "t", optimizer=tt.Sgd(1)), np.arange(20)
    expected = floats(client, initializer=(normal := tt.Normal(1, seed=3))).find(keys)
    with tt.connect(server.address, container=container) as other:
        handles = [table, other.open_table("t"), other.open_table("t").pin()]
        assert not any(each.find(keys, 0).any() for each in handles)
        table.configure(initializer=normal)
        for each in handles:
            assert np.array_equal(each.find(keys), expected)
            assert np.array_equal(each.pool(keys[:, None]), expected)
        handles[2].apply_gradients(keys[:9], np.ones(9))
        assert np.array_equal(table.find(keys[:9]), expected[:9] - 1)
        table.configure(initializer=None)
        for each in handles:
            with pytest.raises(tt.NotFoundError):
                each.find(keys)


def test_an_initializer_that_does_not_suit_changes_nothing(client):
    table = floats(client, value_dtype="int64")
    with pytest.raises(tt.InvalidArgumentError, match="Normal needs plain rows of floats"):
        table.configure(initializer=tt.Normal(1, seed=1), ttl=5)
    assert table.info().ttl is None


def test_a_mismatch_names_only_what_differs(client):
    given = {"initializer": tt.Normal(1, seed=1), "optimizer": tt.Adam(0.1), "ttl": 60}
    floats(client, "t", **given)
    client.create_embedding("e", MATRIX, **TRAINED)
    for ask, message in [
        (
            lambda: floats(client, "t", **given | {"optimizer": tt.Adam(0.2), "ttl": None}),
            "with optimizer.lr=0.1, ttl=60.0; asked for optimizer.lr=0.2, ttl=None",
        ),
        (
            lambda: floats(client, "t", **given | {"initializer": tt.Normal(1, seed=2)}),
            "with initializer.seed=1; asked for initializer.seed=2",
        ),
        (
            lambda: floats(client, "t", value_shape=2, **given),
            "as a mutable table of int64 to float32; asked for a mutable table of int64 to "
            "float32[2]",
        ),
        (
            lambda: client.create_embedding("e", MATRIX[:3], **TRAINED),
            "with rows=4; asked for rows=3",
        ),
    ]:
        with pytest.raises(tt.InvalidArgumentError) as caught:
            ask()
        assert caught.value.reason == "SPEC_MISMATCH"
        assert str(caught.value).endswith(f"already exists {message}")


def test_replace_and_exist_ok_do_not_go_together(client):
    with pytest.raises(tt.InvalidArgumentError, match="not both"):
        client.create_embedding("e", MATRIX, replace=True, **TRAINED)
