"""What a load does to its name. The formats are tested in files/."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.client.samples import as_dict


@pytest.fixture
def vocabulary(tmp_path):
    def vocabulary(*tokens):
        (path := tmp_path / "vocab.txt").write_text("\n".join(tokens))
        return path

    return vocabulary


@pytest.fixture
def matrix(tmp_path):
    def matrix(*row):
        np.save(path := tmp_path / "m.npy", np.array([row], "f4"))
        return path

    return matrix


def test_a_taken_name_needs_the_same_static_contents(client, vocabulary, matrix):
    uid = client.load_table("v", vocabulary("a", "b")).info().uid
    assert client.load_table("v", vocabulary("a", "b")).info().uid == uid
    for tokens, options in [("ba", {}), ("abc", {}), ("ab", {"mutable": True})]:
        with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
            client.load_table("v", vocabulary(*tokens), **options)
    with pytest.raises(tt.AlreadyExistsError):
        client.load_embedding("v", matrix(1))
    assert as_dict(client.open_table("v")) == {"a": 0, "b": 1}


def test_the_same_contents_may_come_in_another_order_and_with_dropped_repeats(client, tmp_path):
    (path := tmp_path / "v.json").write_text('{"a": 0, "b": 1}')
    uid = client.load_table("v", path).info().uid
    path.write_text('{"b": 1, "a": 0, "b": 7}')
    assert client.load_table("v", path, duplicates="first").info().uid == uid
    with pytest.raises(tt.AlreadyExistsError):
        client.load_table("v", path, duplicates="last")


def test_replace_switches_the_name_and_leaves_pins(client, vocabulary, matrix):
    table, embedding = (
        client.load_table("v", vocabulary("a")),
        client.load_embedding("e", matrix(1)),
    )
    old_table, old_embedding = client.pin(table, embedding)
    client.load_table("v", vocabulary("b"), replace=True)
    client.load_embedding("e", matrix(2, 3), replace=True)
    assert (as_dict(table), embedding.export().tolist()) == ({"b": 0}, [[2, 3]])
    assert (as_dict(old_table), old_embedding.export().tolist()) == ({"a": 0}, [[1]])


@pytest.mark.parametrize("last", ["w0", "\nw"], ids=["a repeat", "a blank line"])
def test_a_refusal_at_the_end_of_a_long_file_leaves_the_name_as_it_was(client, vocabulary, last):
    before = client.load_table("v", vocabulary("a")).info()
    path = vocabulary(*(f"w{n}" for n in range(250_000)), last)
    with pytest.raises(tt.InvalidArgumentError, match="line 250001: "):
        client.load_table("v", path, replace=True)
    assert client.list_resources() == [before]


def test_only_a_mutable_one_takes_writes(client, vocabulary, matrix):
    with pytest.raises(tt.FailedPreconditionError):
        client.load_table(None, vocabulary("a")).insert(["b"], [1])
    table = client.load_table(None, vocabulary(*"aba"), mutable=True, duplicates="first")
    table.insert(["c", "d"], [7, 8])
    assert as_dict(table) == {"a": 0, "b": 1, "c": 7, "d": 8}
    embedding = client.load_embedding(None, matrix(1, 2), mutable=True)
    embedding.update([0], [[3, 4]])
    assert embedding.export().tolist() == [[3, 4]]


def test_an_embedding_can_be_loaded_for_training(client, matrix):
    embedding = client.load_embedding("e", matrix(1, 2), mutable=True, optimizer=tt.Sgd(0.5))
    embedding.apply_gradients([0], [[2, 2]])
    assert embedding.export().tolist() == [[0, 1]]
    for options in ({"optimizer": tt.Sgd(0.5)}, {"optimizer": "sgd", "mutable": True}):
        with pytest.raises(tt.InvalidArgumentError, match="optimizer"):
            client.load_embedding("f", matrix(1), **options)


@pytest.mark.parametrize("mutable", [False, True])
@pytest.mark.parametrize(("duplicates", "a"), [("first", 0), ("last", 3)])
def test_dropped_repeats_stay_dropped_everywhere(vocabulary, tmp_path, mutable, duplicates, a):
    expected = {"a": a, "b": 1, "c": 4}
    with Server(data_dir=tmp_path / "data") as server, tt.connect(server.address) as client:
        table = client.load_table("v", vocabulary(*"abaac"), duplicates=duplicates, mutable=mutable)
        for restarts in range(2):
            assert (as_dict(table), table.size(), table.info().mutable) == (expected, 3, mutable)
            if not mutable:
                mirror = table.mirror(tmp_path / f"cache{restarts}")
                assert mirror.find(list(expected)).tolist() == list(expected.values())
                assert mirror.size() == 3
            server.stop()
            server.start()


@pytest.mark.parametrize(
    "options",
    [
        {"format": "excel"},
        {"key_column": -1},
        {"key_column": 1.0},
        {"value_columns": []},
        {"value_columns": {"a"}},
        {"key_dtype": "float32"},
        {"value_dtype": "float32"},
        {"value_dtype": {"a": "decimal"}},
        {"stack": "yes"},
        {"duplicates": "sum"},
        {"blank_lines": None},
        {"encoding": "base64"},
        {"mutable": 1},
        {"replace": 1},
        {"timeout": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(client, vocabulary, options):
    with pytest.raises(tt.InvalidArgumentError, match=next(iter(options))):
        client.load_table("v", vocabulary("a"), **options)
