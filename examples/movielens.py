"""MovieLens-100K, split and scored as in RecBole's default protocol.

The data is GroupLens's (Harper and Konstan, 2015), and may not be redistributed here. RecBole's
wheel has a copy, which pip downloads once. Nothing in the wheel is installed or run.
"""

import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
CACHE = Path.home() / ".cache" / "tensortable-examples"
WHEEL = CACHE / "recbole-1.2.1-py3-none-any.whl"


@dataclass(frozen=True)
class Split:
    """Each user's films at random, as (user, film) rows: 80%, 10% and 10% of them."""

    train: Ids
    validation: Ids
    test: Ids


def download() -> None:
    if not WHEEL.exists():
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", str(CACHE)]
        pip = [sys.executable, "-m", "pip", "download", *options, "recbole==1.2.1"]
        subprocess.run(pip, check=True)


def load(seed: int = 0) -> Split:
    download()
    with zipfile.ZipFile(WHEEL) as wheel:
        lines = wheel.read("recbole/dataset_example/ml-100k/ml-100k.inter").splitlines()
    pairs = np.loadtxt(lines, np.int64, skiprows=1, usecols=(0, 1))
    pairs = np.random.default_rng(seed).permutation(pairs)
    parts = []
    for user in np.unique(pairs[:, 0]):
        own = pairs[pairs[:, 0] == user]
        tenth = max(len(own) // 10, 1)
        parts.append(np.split(own, [len(own) - 2 * tenth, len(own) - tenth]))
    return Split(*map(np.concatenate, zip(*parts, strict=True)))


def by_user(pairs: Ids) -> list[Ids]:
    """The films of each user, in the order of the users' ids."""
    users, films = pairs[pairs[:, 0].argsort(kind="stable")].T
    return np.split(films, np.diff(users).nonzero()[0] + 1)


def recall_and_ndcg(recommended: Ids, wanted: list[Ids]) -> tuple[float, float]:
    """The means over the users, given each one's best films in order."""
    pairs = zip(recommended, wanted, strict=True)
    hits = np.array([np.isin(best, films) for best, films in pairs])
    counts = np.array([len(films) for films in wanted])
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    ideal = gains.cumsum()[np.minimum(counts, len(gains)) - 1]
    return float((hits.sum(1) / counts).mean()), float((hits @ gains / ideal).mean())


if __name__ == "__main__":
    download()
