"""Steps, and `configure`. tests/conformance holds the formulas to TensorFlow's answers."""

from dataclasses import replace

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import OPTIMIZERS, floats, rows_of, scan_with_state, state_of


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_a_table_steps_as_an_embedding_of_its_initial_rows_does(client, optimizer):
    rng, names = np.random.default_rng(0), np.array([f"key {n}" for n in range(30)], object)
    table = floats(
        client,
        key_dtype="str",
        value_shape=3,
        initializer=tt.Normal(1, seed=1),
        optimizer=optimizer,
    )
    matrix = client.create_embedding(None, table.find(names), mutable=True, optimizer=optimizer)
    for _ in range(10):
        ids, gradients = rng.integers(0, 30, (2, 6)), rng.normal(size=(2, 6, 3))
        table.apply_gradients(names[ids], gradients)
        matrix.apply_gradients(ids, gradients)
    np.testing.assert_array_equal(table.find(names), matrix.export())
    assert (table.info().optimizer, table.info().steps) == (optimizer, 10)


def test_a_step_with_no_keys_counts(client):
    table = floats(client, value_shape=1, optimizer=tt.Adam(1, 0.5, 0.75, 1e-12))
    table.apply_gradients([], [])
    table.apply_gradients([7], [[3.0]])
    assert table.find(7)[0] == pytest.approx(-((1 - 0.75**2) ** 0.5) / (1 - 0.5**2))


def test_lr_is_for_one_step(client):
    table = floats(client, optimizer=tt.Sgd(1))
    for lr in (0.25, 0, None):
        table.apply_gradients([1], [1], lr=lr)
    assert rows_of(table) == {1: -1.25}
    with pytest.raises(tt.InvalidArgumentError, match="lr must be"):
        floats(client, optimizer=tt.Ftrl(1)).apply_gradients([1], [1], lr=0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_a_step_that_is_not_finite_changes_nothing(client, optimizer, bad):
    table = floats(client, value_shape=2, optimizer=optimizer)
    table.apply_gradients([1], [[1, 1]])
    before = state_of(table)
    with pytest.raises(tt.InvalidArgumentError, match="key 2") as caught:
        table.apply_gradients([1, 2, 2], [[1, 1], [0, bad], [0, bad]])
    assert caught.value.reason == "BAD_VALUE"
    assert state_of(table) == before


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_state_of_16_bit_rows_is_float32(client, dtype):
    table = floats(client, value_dtype=dtype, optimizer=tt.Adam(0.5, epsilon=1e-20))
    table.apply_gradients([1], np.float32([1e-9]))
    table.apply_gradients([2], table.find([1]))
    assert state_of(table)[2][1] == pytest.approx((-0.5, 1e-10, 1e-21), rel=1e-5, abs=0)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_rowwise_adagrad_keeps_one_number_for_a_row_of_any_shape(client, shape):
    table = floats(client, value_shape=shape, optimizer=tt.RowwiseAdagrad(0.5))
    table.apply_gradients([1], np.full((1, *shape), 3))
    row, accumulator = state_of(table)[2][1]
    assert (row, accumulator) == (np.full(shape, -0.5).tolist(), 0 if shape == (0,) else 9)


@pytest.mark.parametrize("optimizer", OPTIMIZERS[:-1], ids=str)
def test_weight_decay_shrinks_the_named_rows_and_stays_out_of_the_state(client, optimizer):
    decayed, plain = (floats(client, optimizer=replace(optimizer, weight_decay=n)) for n in (2, 0))
    decayed.insert([1, 2], [8, 8])
    plain.insert([1, 2], [4, 8])
    for table in (decayed, plain):
        table.apply_gradients([1], [3], lr=0.25)
    assert state_of(decayed)[1:] == state_of(plain)[1:]


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [(tt.Sgd(0.1, weight_decay=0.5), "SGD"), (tt.Adam(0.1, weight_decay=0.5), "AdamW")],
)
def test_weight_decay_is_that_of_torch(client, optimizer, name):
    torch = pytest.importorskip("torch")
    start, *steps = np.random.default_rng(0).normal(size=(6, 3, 4))
    matrix = client.create_embedding(None, start, mutable=True, optimizer=optimizer)
    weight = torch.tensor(start, requires_grad=True)
    local = getattr(torch.optim, name)([weight], lr=0.1, weight_decay=0.5)
    for gradients in steps:
        matrix.apply_gradients(range(3), gradients)
        weight.grad = torch.tensor(gradients)
        local.step()
    np.testing.assert_allclose(matrix.export(), weight.detach(), atol=1e-5)


def test_settings_that_use_no_later_parameter_keep_their_text_and_id(client):
    """Pinned clients and a cluster's records hold the id, which is made from the text."""
    spec, _ = scan_with_state(floats(client, optimizer=tt.Adam(0.1, weight_decay=0), max_rows=5))
    text = "optimizer=Adam(lr=0.1, beta1=0.9, beta2=0.999, epsilon=1e-07), max_rows=5"
    assert str(spec).endswith(text)
    assert spec.id == 17962541974089866407
    assert str(tt.Sgd(1, weight_decay=2, seed=3)).endswith("False, weight_decay=2.0, seed=3)")


def test_ftrl_leaves_an_element_that_never_had_a_gradient(client):
    table = floats(client, value_shape=2, optimizer=tt.Ftrl(1, initial_accumulator=0))
    table.apply_gradients([1], [[0, 2]])
    assert rows_of(table) == {1: [0, -1]}


def test_state_stays_through_an_insert_and_goes_with_its_row(client):
    table = floats(client, optimizer=tt.Adagrad(0, initial_accumulator=1))
    table.apply_gradients([1, 2], [2, 2])
    table.remove([2])
    table.insert([1, 3], [5, 6])
    assert state_of(table)[2] == {1: (5, 5), 3: (6, 1)}
    table.assign([1], [7])
    assert state_of(table)[1:] == (1, {1: (7, 1)})


def test_state_stays_with_its_row_when_the_table_is_compacted(client):
    table = floats(client, optimizer=tt.Sgd(1, momentum=0.5), max_rows=10**6)
    table.apply_gradients(np.arange(20_000), np.arange(20_000.0))
    before = table.info().nbytes
    table.remove(np.arange(19_998))
    assert table.info().nbytes < before / 100
    table.configure(max_rows=1)
    assert state_of(table)[1:] == (1, {19_999: (-19_999, 19_999)})


@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_configure_keeps_the_state_of_the_same_kind_only(client, kind):
    handle = floats(client, value_shape=1)
    if kind == "embedding":
        handle = client.create_embedding(None, np.zeros((1, 1), np.float32), mutable=True)
    with pytest.raises(tt.FailedPreconditionError, match="no optimizer"):
        handle.apply_gradients([0], [[2]])
    handle.configure(optimizer=tt.Adagrad(1, initial_accumulator=0))
    handle.apply_gradients([0], [[2]])
    handle.configure(optimizer=tt.Adagrad(0.5))
    handle.configure()
    assert handle.info().optimizer == tt.Adagrad(0.5)
    assert state_of(handle)[1:] == (1, {0: ([pytest.approx(-1)], [4])})
    handle.configure(optimizer=tt.Ftrl(1, initial_accumulator=3))
    assert state_of(handle)[1:] == (0, {0: ([pytest.approx(-1)], [3], [0])})
    handle.configure(optimizer=None)
    assert state_of(handle)[1:] == (0, {0: ([pytest.approx(-1)],)})


def test_a_restarted_rank_finds_its_table_as_it_was_configured(client):
    first = tt.Adam(0.1)
    floats(client, "t", optimizer=first, ttl=60).configure(optimizer=replace(first, lr=0.01))
    for optimizer in (first, tt.Adam(0.01)):
        info = floats(client, "t", optimizer=optimizer, ttl=60).info()
        assert (info.optimizer.lr, info.ttl, info.max_rows) == (0.01, 60, None)
    with pytest.raises(tt.InvalidArgumentError, match=r"Adam\(lr=0.01.*asked for.*Sgd\(lr=1"):
        floats(client, "t", optimizer=tt.Sgd(1), ttl=60)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda c: tt.Sgd(-1), "lr must be"),
        (lambda c: tt.Sgd(float("nan")), "lr must be"),
        (lambda c: tt.Adam(1, beta1=1), "beta1 must be"),
        (lambda c: tt.Adagrad(1, 0, 0), "epsilon must be"),
        (lambda c: tt.RowwiseAdagrad(1, epsilon=0), "epsilon must be"),
        (lambda c: tt.Adam(1, weight_decay=-1), "weight_decay must be"),
        (lambda c: tt.Ftrl(1, seed=0.5), "seed must be"),
        (lambda c: floats(c, optimizer="adam"), "optimizer must be"),
        (lambda c: floats(c, ttl=0), "ttl must be"),
        (lambda c: floats(c).configure(max_rows=0), "max_rows must be"),
        (lambda c: floats(c, mutable=False, ttl=1), "needs mutable=True"),
        (lambda c: floats(c, value_dtype="int64").configure(optimizer=tt.Sgd(1)), "of floats"),
        (lambda c: c.create_embedding(None, [[1.0]], optimizer=tt.Sgd(1)), "needs mutable=True"),
        (lambda c: floats(c, optimizer=tt.Sgd(1)).apply_gradients([1], [1, 2]), "the shape"),
    ],
)
def test_bad_settings_are_refused(client, make, message):
    with pytest.raises(tt.InvalidArgumentError, match=message):
        make(client)


@pytest.mark.parametrize("shape", [(), (0,), (2, 40)])
def test_a_large_step_with_many_repeats_follows_the_formula(client, shape):
    rng, table = (
        np.random.default_rng(0),
        floats(client, value_shape=shape, optimizer=tt.Adagrad(2)),
    )
    keys, gradients = rng.zipf(1.2, 6000) % 3000, rng.normal(size=(6000, *shape))
    table.apply_gradients(keys, gradients)
    sums = np.zeros((3000, *shape))
    np.add.at(sums, keys, gradients)
    expected = -2 * sums / np.sqrt(0.1 + sums**2)
    np.testing.assert_allclose(table.find(np.arange(3000), 0), expected, atol=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("count", "width"), [(2000, 64), (4, 64_000)])
def test_every_row_of_a_large_step_moves_as_it_would_alone(client, optimizer, count, width):
    large, small = (floats(client, name, value_shape=width, optimizer=optimizer) for name in "ab")
    keys = np.arange(count)
    for gradients in np.random.default_rng(0).normal(size=(2, 3, width)):
        large.apply_gradients(keys, gradients[keys % 3])
        small.apply_gradients(keys[:3], gradients)
    np.testing.assert_allclose(large.find(keys), small.find(keys % 3), rtol=1e-6)
