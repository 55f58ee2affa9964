"""What admission and quantising leave of a table."""

from pathlib import Path

import numpy as np

import tensortable as tt


class Sizes:
    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address)

    def rows_stored(self, total: int, keys_per_step: int, admit_after: int | None) -> int:
        table = self._client.create_table(
            key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1), admit_after=admit_after
        )
        for keys in np.random.default_rng(0).zipf(1.1, (total // keys_per_step, keys_per_step)):
            table.apply_gradients(keys, np.ones(len(keys), np.float32))
        return table.size()

    def int8_share(self, kind: str, count: int) -> float:
        rows = np.random.default_rng(0).random((count, 64), np.float32)
        source: tt.Table | tt.Embedding
        if kind == "embedding":
            source = self._client.create_embedding(None, rows)
        else:
            source = self._client.create_table(
                key_dtype="int64", value_dtype="float32", value_shape=64, mutable=False
            )
            source.initialize(np.arange(count), rows)
        return source.copy(quantize="int8").info().nbytes / source.info().nbytes
