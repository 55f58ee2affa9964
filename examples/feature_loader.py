"""From a Parquet file of features to lookups in a torch DataLoader's workers.

    pip install 'tensortable[server,files,torch]'
    python examples/feature_loader.py

The features are made up. They have a key of two columns, nulls, timestamps and ragged lists.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import tensortable as tt
from tensortable.torch import to_tensors
from tensortable_testing import ServerProcess

SHOPS = np.array(["lima", "oslo"])
USERS = 2000
ITEMS = 20


def write_files(folder: Path) -> None:
    """Writes the features, and labels that depend on them. A few labelled users have none."""
    random = np.random.default_rng(0)
    keys = {"shop": SHOPS.repeat(USERS), "user": np.tile(np.arange(USERS), len(SHOPS))}
    count = len(SHOPS) * USERS
    clicks = [random.integers(ITEMS, size=random.integers(6)) for _ in range(count)]
    spend, is_unknown = random.normal(size=count).astype("float32"), random.random(count) < 0.2
    features = {
        "seen": pa.array(random.integers(10**9, size=count), pa.timestamp("s", "UTC")),
        "spend": pa.array(spend, mask=is_unknown),
        "clicks": clicks,
    }
    pq.write_table(pa.table(keys | features)[50:], folder / "features.parquet")
    appeal = random.normal(size=ITEMS)
    bought = [appeal[each].sum() for each in clicks] + spend * ~is_unknown > 0
    pq.write_table(pa.table(keys | {"bought": bought.astype("float32")}), folder / "labels.parquet")


class Examples:
    """A dataset of labels, which joins a whole batch to its features with one call."""

    def __init__(self, labels: Any, features: tt.Table) -> None:
        self._labels, self._features = labels, features

    def __len__(self) -> int:
        return len(self._labels)

    def __getitems__(self, numbers: list[int]) -> dict[str, Any]:
        labels = self._labels.take(numbers)
        rows = self._features.find_arrow(labels, fields=["spend", "clicks"])
        # A user who has no features gets a row of nulls, which take these defaults.
        return to_tensors(
            rows.append_column("bought", labels["bought"]), {"spend": 0, "clicks": []}
        )


def train(examples: Examples) -> None:
    loader = torch.utils.data.DataLoader(
        examples, batch_size=250, shuffle=True, num_workers=2, collate_fn=dict
    )
    items = torch.nn.EmbeddingBag(ITEMS, 1, mode="sum", include_last_offset=True)
    spend = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam([*items.parameters(), *spend.parameters()], lr=0.1)
    for epoch in range(1, 5):
        right = 0
        for batch in loader:
            values, offsets = batch["clicks"]
            scores = (items(values, offsets) + spend(batch["spend"][:, None]))[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(scores, batch["bought"]).backward()
            optimizer.step()
            optimizer.zero_grad()
            right += int(((scores > 0) == batch["bought"]).sum())
        print(f"Epoch {epoch}: {right / len(examples):.0%} right")


def main() -> None:
    torch.manual_seed(0)
    with (
        tempfile.TemporaryDirectory() as name,
        ServerProcess() as server,
        tt.connect(server.address) as client,
    ):
        write_files(folder := Path(name))
        features = client.load_table(
            "features", folder / "features.parquet", key_column=["shop", "user"]
        )
        print(f"Loaded {features.size():,} rows of {features.info().value_dtype}")
        train(Examples(pq.read_table(folder / "labels.parquet"), features))


if __name__ == "__main__":
    main()
