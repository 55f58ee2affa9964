"""Many bags in TorchRec's jagged form."""

import types

import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")

BATCH = ttt.Jagged(
    ["seen", "ignored", "user", "liked"],
    torch.tensor([1, 2, 1, 99, 4, 5, 2, 7]),
    torch.tensor([3, 0, 1, 0, 1, 1, 0, 2], dtype=torch.int32),
    torch.arange(1.0, 9.0),
)
# Earlier releases break the graph where the lengths are read.
IS_WHOLE = torch.__version__ >= "2.10"
KEYED = types.SimpleNamespace(
    keys=lambda: BATCH.keys,
    values=lambda: BATCH.values,
    lengths=lambda: BATCH.lengths,
    weights_or_none=lambda: BATCH.weights,
)


@pytest.fixture
def bags(client):
    model = twins.remote_model(client)
    users = ttt.RemoteEmbeddingBag(model.users.resource, mode="sum", include_last_offset=True)
    items = model.items.resource
    return ttt.RemoteEmbeddingBagCollection({"user": users, "liked": items, "seen": items})


@pytest.mark.parametrize(
    "call",
    [
        lambda bags: bags(*BATCH),
        lambda bags: bags(KEYED),
        lambda bags: bags(BATCH.keys, *(it.tolist() for it in BATCH[1:])),
        lambda bags: bags(next(ttt.prefetch([[BATCH]], {0: bags}))[0]),
        lambda bags: torch.compile(bags, backend="aot_eager", fullgraph=IS_WHOLE)(BATCH),
    ],
    ids=["fields", "keyed", "lists", "prefetched", "compiled"],
)
def test_the_features_match_torch_s_bags_in_one_round_trip(bags, calls, call):
    users, items = (torch.tensor(it, requires_grad=True) for it in twins.ROWS)
    zeros = torch.zeros(3)
    expected = {
        "user": torch.stack([5 * users[4], 6 * users[5]]),
        "liked": torch.stack([zeros, 7 * items[2] + 8 * items[7]]),
        "seen": torch.stack([4 * items[1] + 2 * items[2], zeros]),
    }
    calls.clear()
    pooled = call(bags)
    assert calls == ["RunBatch"]
    torch.testing.assert_close(pooled, expected)
    sum([*pooled.values(), *expected.values()]).sum().backward()
    ttt.step(bags)
    for bag, rows, lr in zip(bags.bags, (users, items), twins.RATES, strict=True):
        torch.testing.assert_close(
            torch.tensor(bag.resource.find(range(12))), rows - lr * rows.grad
        )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"keys": ["seen", "a", "b", "liked"]}, "'user'"),
        ({"keys": ["seen", "user", "user", "liked"]}, "distinct"),
        ({"lengths": [1] * 7}, "as many bags"),
        ({"lengths": [2] * 8}, "8 values"),
        ({"lengths": [4, -1, 1, 0, 1, 1, 0, 2]}, "never decrease"),
        ({"lengths": torch.ones(8)}, "lengths"),
        ({"weights": [1.0]}, "1 weights"),
    ],
)
def test_a_batch_that_does_not_add_up_is_refused(bags, change, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        bags(BATCH._replace(**change))
