"""A trainer whose rows carry the time of their write, and a reader of its changes."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

import tensortable as tt
from benchmarks.tasks import WrongAnswerError

_NAME = "followed"
_WIDTH = 64
# This key's row has the time of each write, in two halves that float32 holds exactly.
_CLOCK_KEY = -1
_HALF = 1 << 24


class FeedClient:
    def connect(self, address: str, folder: Path) -> None:
        self._client, self._folder = tt.connect(address), folder
        self._table = self._client.create_table(
            _NAME,
            key_dtype="int64",
            value_dtype="float32",
            value_shape=(_WIDTH,),
            optimizer=tt.Adagrad(0.1),
        )
        self._rng = np.random.default_rng(0)
        self._cursor: bytes | None = None

    def load(self, rows: int) -> None:
        self._rows = rows
        self._table.assign(np.arange(rows), self._rng.random((rows, _WIDTH), "float32"))

    def write(self, count: int, seconds: float) -> float:
        """Inserts batches without pause, and gives the seconds that each took."""
        values, started, calls = np.zeros((count, _WIDTH), "float32"), time.monotonic(), 0
        while (now := time.monotonic()) < started + seconds:
            keys = self._rng.integers(0, self._rows, count)
            keys[0], values[0, :2] = _CLOCK_KEY, divmod(int(now * 1e6), _HALF)
            self._table.insert(keys, values)
            calls += 1
        return (now - started) / calls

    def stop_follower(self) -> None:
        self._table.remove([_CLOCK_KEY])

    def download(self) -> float:
        """Reads all the rows through the feed, and gives the seconds."""
        started, self._cursor = time.monotonic(), None
        if (rows := self.catch_up()) < self._rows:
            raise WrongAnswerError(f"the feed gave {rows:,} rows")
        return time.monotonic() - started

    def catch_up(self) -> int:
        rows = 0
        for change in self._table.changes(self._cursor, follow=False):
            rows, self._cursor = rows + len(change.values), change.cursor
        return rows

    def follow(self) -> list[float]:
        """The seconds from the start of each write until it is read, until stop_follower()."""
        lags = []
        for change in self._table.changes(self._cursor):
            self._cursor = change.cursor
            if len(change.removed):
                break
            high, low = change.values[change.keys == _CLOCK_KEY][0, :2].tolist()
            lags.append(time.monotonic() - (high * _HALF + low) / 1e6)
        return lags

    def after_a_change(self, rows: int, count: int) -> dict[str, float]:
        """Steps `rows` rows, and gives what catching up and an increment take of the whole."""
        paths = [self._folder / f"{name}.safetensors" for name in ("base", "increment")]
        download, started = self.download(), time.monotonic()
        cursor = self._table.save(paths[0], state=True)
        saving = time.monotonic() - started
        for start in range(0, rows, count):
            keys = np.arange(start, min(start + count, rows))
            self._table.apply_gradients(keys, np.ones((len(keys), _WIDTH), "float32"))
        started = time.monotonic()
        if (seen := self.catch_up()) != rows:
            raise WrongAnswerError(f"the feed gave {seen:,} changed rows of {rows:,}")
        caught_up = time.monotonic()
        self._table.save(paths[1], since=cursor)
        return {
            "catching up": (caught_up - started) / download,
            "time": (time.monotonic() - caught_up) / saving,
            "size": paths[1].stat().st_size / paths[0].stat().st_size,
        }
