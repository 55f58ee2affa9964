"""Runs in a container. It factorises a matrix, and prints its count of steps and its rows' digest.

It takes as many steps as its argument says. Without one, it ends some steps after a line of input.
"""

import hashlib
import math
import select
import sys

import numpy as np

import tensortable as tt

_ROWS, _WIDTH, _BATCH = 500, 8, 64
_STEPS_AT_EACH_END = 20


def train(client, steps):
    rng = np.random.default_rng(0)
    # Adam's result depends on each shard's count of steps, as well as on the rows' state.
    users = client.create_table(
        "users",
        key_dtype="int64",
        value_dtype="float32",
        value_shape=_WIDTH,
        initializer=tt.Normal(0.1, seed=0),
        optimizer=tt.Adam(0.01),
        shards=3,
    )
    matrix = rng.standard_normal((_ROWS, _WIDTH), "float32")
    items = client.create_embedding(
        "items", matrix, mutable=True, optimizer=tt.Adagrad(0.1), shards=3
    )
    assert users.info().replicas == items.info().replicas == 3
    step = 0
    while step < steps:
        user, item = rng.integers(_ROWS, size=(2, _BATCH))
        left, right = client.batch().find(users, user).lookup(items, item).run()
        # Each gradient depends on the rows, so a stale read changes the result too.
        error = ((left * right).sum(axis=1) - (user + item) % 2).astype("float32")[:, None]
        batch = client.batch().apply_gradients(users, user, error * right)
        batch.apply_gradients(items, item, error * left).run()
        step += 1
        if step == _STEPS_AT_EACH_END:
            print("training", flush=True)
        if steps == math.inf and select.select([sys.stdin], [], [], 0.02)[0]:
            steps = step + _STEPS_AT_EACH_END
    rows = np.concatenate([users.find(np.arange(_ROWS)), items.export()])
    assert np.isfinite(rows).all()
    print(step, hashlib.sha256(rows).hexdigest())
    # A change of names waits for a lost node's lease.
    for each in (users, items):
        each.delete(timeout=60)


if __name__ == "__main__":
    # No fault may stall a call for over 10 seconds.
    with tt.connect(timeout=10.5) as connected:
        train(connected, int(sys.argv[1]) if sys.argv[1:] else math.inf)
