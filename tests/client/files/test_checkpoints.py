import json
import threading
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.client.samples import as_dict, assert_identical
from tests.client.training.tables import state_of

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = ["parquet", "arrow", "safetensors"]
OPTIMIZERS = [tt.Sgd(0.1, 0.9, True), tt.Adagrad(0.1), tt.Adam(0.01), tt.Ftrl(0.1, l1=0.01)]
KEYS = np.arange(12)


@pytest.fixture(scope="module")
def other_server():
    with Server() as running:
        yield running


@pytest.fixture
def elsewhere(other_server, container):
    with tt.connect(other_server.address, container=container) as connected:
        yield connected


def train(resource, steps):
    for step in steps:
        keys = (np.arange(4) * 5 + step * 3) % len(KEYS)
        resource.apply_gradients(keys, (np.add.outer(keys, [step, -step]) % 7 - 3) / 4)


def new_table(client, name=None, dtype="float32", **settings):
    return client.create_table(
        name,
        key_dtype="int64",
        value_dtype=dtype,
        value_shape=(2,),
        initializer=tt.Normal(0.1, seed=2**64 - 1),
        **settings,
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_later_steps_are_identical_on_another_server(
    client, elsewhere, tmp_path, format, dtype, optimizer
):
    path = tmp_path / f"job.{format}"
    table = new_table(client, dtype=dtype, optimizer=optimizer, max_rows=7)
    matrix = client.create_embedding(
        None, np.ones((12, 2), dtype), mutable=True, optimizer=optimizer
    )
    for original, load in ((table, elsewhere.load_table), (matrix, elsewhere.load_embedding)):
        train(original, range(5))
        original.save(path, state=True)
        resumed = load(None, path)
        for each in (original, resumed):
            train(each, range(5, 9))
        read = type(original).find if original is table else type(original).lookup
        assert_identical(read(resumed, KEYS), read(original, KEYS))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("steps", [1, 8])
def test_admission_eviction_and_rounding_resume(client, elsewhere, tmp_path, format, steps):
    settings = {"max_rows": 5, "evict": "least_frequent", "admit_after": 2}
    optimizer = tt.RowwiseAdagrad(0.1, weight_decay=0.1, seed=7)
    table = new_table(client, dtype="float16", optimizer=optimizer, **settings)
    train(table, range(steps))
    table.add([], [])
    table.save(tmp_path / f"job.{format}", state=True)
    resumed = elsewhere.load_table(None, tmp_path / f"job.{format}")
    for each in (table, resumed):
        train(each, range(steps, steps + 3))
    assert state_of(resumed) == state_of(table)


@pytest.mark.parametrize(
    ("settings", "version"),
    [
        ({"optimizer": tt.Sgd(1), "max_rows": 5}, 1),
        ({"optimizer": tt.Sgd(1, weight_decay=1)}, 3),
        ({"optimizer": tt.RowwiseAdagrad(1)}, 3),
        ({"admit_after": 2}, 3),
    ],
)
def test_a_checkpoint_has_the_lowest_version_that_knows_its_settings(
    client, tmp_path, settings, version
):
    new_table(client, **settings).save(tmp_path / "t.parquet", state=True)
    note = json.loads(pq.read_schema(tmp_path / "t.parquet").metadata[b"tensortable"])
    sgd = {"type": "Sgd", "lr": 1, "momentum": 0, "nesterov": False}
    known = note["checkpoint"]["settings"] == {"optimizer": sgd, "ttl": None, "max_rows": 5}
    assert (note["version"], known) == (version, version == 1)


def test_every_rank_can_still_create_a_table_that_was_configured(client, elsewhere, tmp_path):
    table = new_table(client, "t", optimizer=tt.Adam(0.1))
    table.configure(optimizer=tt.Adam(0.5), ttl=60)
    table.save(tmp_path / "job.ckpt", state=True)
    elsewhere.load_table("t", tmp_path / "job.ckpt")
    info = new_table(elsewhere, "t", optimizer=tt.Adam(0.1)).info()
    assert (info.size, info.optimizer, info.ttl) == (0, tt.Adam(0.5), 60)


def test_rows_expire_when_they_would_have(client, tmp_path, clock):
    table = client.create_table(key_dtype="str", value_dtype={"state.written": "str"}, ttl=100)
    table.insert("old", {"state.written": "a"})
    clock.advance(60)
    table.insert("new", {"state.written": "b"})
    table.save(tmp_path / "t.parquet", state=True)
    resumed = client.load_table(None, tmp_path / "t.parquet")
    assert resumed.size() == 2
    clock.advance(60)
    assert as_dict(resumed) == {"new": ("b",)}
    assert as_dict(client.load_table(None, tmp_path / "t.parquet")) == {"new": ("b",)}


@pytest.mark.parametrize("format", FORMATS)
def test_choosing_a_column_takes_the_rows_without_their_state(client, tmp_path, format):
    path, table = tmp_path / f"t.{format}", new_table(client, optimizer=tt.Adam(0.1))
    train(table, range(3))
    table.save(path, state=True)
    served = client.load_table(None, path, value_columns="value")
    assert (as_dict(served), served.info().mutable) == (as_dict(table), False)
    table.copy().save(path, state=True)
    static = client.load_table(None, path)
    assert not static.info().mutable
    assert_identical(static.find([1, 99]), table.find([1, 99]))


@pytest.mark.parametrize("state", [False, True])
def test_a_file_has_one_instant_while_writes_go_on(client, tmp_path, state):
    keys, saved = np.arange(20_000), threading.Event()
    table = client.create_table(key_dtype="int64", value_dtype="int64", value_shape=(64,))
    table.insert(keys, np.zeros((len(keys), 64), "int64"))

    def write():
        while not saved.is_set():
            table.add(keys[[0, 9_999, -1]], np.ones((3, 64), "int64"))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        table.save(tmp_path / "t.safetensors", state=state)
    finally:
        saved.set()
        writer.join()
    loaded = client.load_table(None, tmp_path / "t.safetensors")
    assert len(np.unique(loaded.find(keys[[0, 9_999, -1]]))) == 1


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"version": 5}, tt.FailedPreconditionError, "format 5.*upgrade"),
        ({"checkpoint": {"mutable": True}}, tt.InvalidArgumentError, "metadata is damaged"),
    ],
)
def test_metadata_that_cannot_be_understood_is_refused(client, tmp_path, change, error, words):
    table = pq.read_table(FIXTURES / "checkpoint-1.parquet")
    note = json.dumps(json.loads(table.schema.metadata[b"tensortable"]) | change)
    pq.write_table(table.replace_schema_metadata({"tensortable": note}), tmp_path / "t.parquet")
    with pytest.raises(error, match=words):
        client.load_table(None, tmp_path / "t.parquet")


def test_a_damaged_value_in_parquet_is_noticed(client, tmp_path):
    path, value = tmp_path / "m.parquet", np.float64([[0.123456789]])
    client.create_embedding(None, value).save(path, state=True)
    path.write_bytes(path.read_bytes().replace(value.tobytes(), bytes(8)))
    with pytest.raises(tt.InvalidArgumentError, match="damaged"):
        client.load_embedding(None, path)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("checkpoint-1*")), ids=lambda it: it.name)
def test_a_checkpoint_of_format_1_still_resumes(client, path):
    """The fixtures hold this table after five steps. They are never written again."""
    expected = new_table(client, optimizer=tt.Adam(0.01), max_rows=7)
    train(expected, range(9))
    resumed = client.load_table(None, path)
    train(resumed, range(5, 9))
    assert resumed.contains(KEYS).tolist() == expected.contains(KEYS).tolist()
    np.testing.assert_allclose(resumed.find(KEYS), expected.find(KEYS), rtol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_no_flipped_bit_loads_as_other_numbers(client, tmp_path, format):
    path = tmp_path / f"job.{format}"
    table = new_table(client, optimizer=tt.Adam(0.01))
    train(table, range(3))
    table.save(path, state=True)
    sound, refused = path.read_bytes(), 0
    positions = range(0, len(sound), 7)
    for position in positions:
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            loaded = client.load_table(None, path)
        except tt.InvalidArgumentError:
            refused += 1
        else:
            # A flip in the checksum's own label leaves it unchecked, but then the rest is sound.
            assert abs(position - sound.rindex(b"tensortable-xxh3-128:")) < 53
            assert_identical(loaded.find(KEYS), table.find(KEYS))
    assert refused >= len(positions) - 8


@pytest.mark.parametrize("name", [*(f"job.{format}" for format in FORMATS), "job.arrow.gz"])
def test_bare_rows_do_not_overwrite_a_checkpoint(client, tmp_path, name):
    table, path = new_table(client, optimizer=tt.Adam(0.01)), tmp_path / name
    train(table, range(3))
    table.save(path)
    table.save(path, state=True)
    table.save(path, state=True)
    checkpoint = path.read_bytes()
    with pytest.raises(tt.AlreadyExistsError, match="is a checkpoint"):
        table.save(path)
    assert path.read_bytes() == checkpoint


def test_a_read_only_file_is_not_overwritten(client, tmp_path):
    path = tmp_path / "rows.parquet"
    path.write_bytes(b"kept")
    path.chmod(0o444)
    with pytest.raises(tt.InvalidArgumentError, match="read-only"):
        new_table(client).save(path, state=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"kept", [path])


def test_a_checkpoint_is_static_if_that_is_asked_for(client, tmp_path):
    table = new_table(client, optimizer=tt.Adam(0.01), ttl=3600)
    train(table, range(3))
    table.save(tmp_path / "job.parquet", state=True)
    static = client.load_table(None, tmp_path / "job.parquet", mutable=False)
    assert (static.info().mutable, static.info().optimizer) == (False, None)
    assert_identical(static.find(KEYS), table.find(KEYS))
