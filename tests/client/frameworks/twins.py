"""One model built twice, on remote modules and on torch's own. It needs torch."""

import numpy as np
import torch
from torch import nn

import tensortable as tt
import tensortable.torch as ttt

ROWS = np.random.default_rng(0).normal(size=(2, 12, 3)).astype(np.float32)
RATES = (0.1, 0.05)


class Model(nn.Module):
    """Its `items` and `history` share their rows."""

    def __init__(self, users, items, history):
        super().__init__()
        self.users, self.items, self.history = users, items, history
        torch.manual_seed(0)
        self.head = nn.Linear(3, 1)

    def forward(self, users, items, history):
        scores = self.head(self.users(users) * (self.items(items) + self.history(history)))
        return (scores - 1).square().mean()


def remote_model(client, prefix="", kind=tt.Sgd):
    users, items = (
        client.create_table(
            prefix + name,
            key_dtype="int64",
            value_dtype="float32",
            value_shape=3,
            optimizer=kind(lr),
        )
        for name, lr in zip(("users", "items"), RATES, strict=True)
    )
    for table, rows in zip((users, items), ROWS, strict=True):
        table.insert(range(12), rows)
    history = ttt.RemoteEmbeddingBag(client.open_table(prefix + "items"))
    return Model(ttt.RemoteEmbedding(users), ttt.RemoteEmbedding(items), history)


def local_model():
    users, items = (nn.Embedding.from_pretrained(torch.tensor(it), freeze=False) for it in ROWS)
    history = nn.EmbeddingBag(12, 3)
    history.weight = items.weight
    return Model(users, items, history)


def rows_optimizer(model, **options):
    if not isinstance(model.users, nn.Embedding):
        return ttt.RemoteOptimizer(model, **options)
    pairs = zip((model.users, model.items), RATES, strict=True)
    return torch.optim.SGD([{"params": it.parameters(), "lr": lr} for it, lr in pairs])


def dense_parameters(model):
    """What users give their own optimizer: with remote modules, all of `parameters()`."""
    return (model.head if isinstance(model.users, nn.Embedding) else model).parameters()


def batches(count=6, size=8):
    random = np.random.default_rng(1)
    shapes = (size, size, (size, 2))
    return [[torch.tensor(random.integers(12, size=it)) for it in shapes] for _ in range(count)]


def weights(model):
    with torch.no_grad():
        ids = torch.arange(12)
        return torch.cat([model.users(ids), model.items(ids), model.head.weight]).numpy()


def assert_alike(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-6)
    assert np.abs(theirs - weights(local_model())).max() > 1e-3
