"""Made-up film ratings for recommender.py. Each is a hidden taste times a hidden style."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensortable as tt

_random = np.random.default_rng(0)
_GENRES = np.array(["comedy", "crime", "drama", "horror", "romance", "space", "war", "western"])

# Ids are sparse, as real ones are. A table needs no renumbering of them.
USERS = _random.integers(2**62, size=300)
FILMS = _random.integers(2**62, size=200)

_genres_of_films = _random.integers(len(_GENRES), size=(len(FILMS), 2))
_styles = _random.normal(size=(len(_GENRES), 4))[_genres_of_films].mean(axis=1)
_styles += 0.3 * _random.normal(size=_styles.shape)
# What each user would make of each film.
TRUE_RATINGS = 3 + 0.6 * _random.normal(size=(len(USERS), 4)) @ _styles.T


def create_catalog(client: tt.Client) -> tt.Table:
    """From each film to its two genres."""
    catalog = client.create_table(
        "catalog", key_dtype="int64", value_dtype="str", value_shape=2, mutable=False
    )
    catalog.initialize(FILMS, _GENRES[_genres_of_films])
    return catalog


class Ratings:
    """A dataset whose items are whole batches, so that a worker makes one call for each."""

    def __init__(self, catalog: tt.Table, rank: int, batches: int) -> None:
        self._catalog, self._rank, self._batches = catalog, rank, batches

    def __len__(self) -> int:
        return self._batches

    def __getitem__(self, number: int) -> dict[str, NDArray[Any]]:
        random = np.random.default_rng([self._rank, number])
        users, films = random.integers(len(USERS), size=256), random.integers(len(FILMS), size=256)
        ratings = TRUE_RATINGS[users, films] + 0.1 * random.normal(size=256)
        return {
            "user": USERS[users],
            "film": FILMS[films],
            "genres": self._catalog.find(FILMS[films]),
            "rating": ratings.astype(np.float32),
        }
