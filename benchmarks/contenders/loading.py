"""Loading a file, from its first byte until its rows can be read."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensortable as tt
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import WrongAnswerError

_CHECKED_ROWS = 4096
# As word2vec's own program writes them.
_DECIMALS = 6


class Loader:
    """Each call of `load` starts from nothing, and is checked once the clock has stopped."""

    forms: tuple[str, ...] = ("",)

    def connect(self, address: str, folder: Path) -> None:
        pass

    def round(self, dataset: Dataset, path: Path, form: str) -> float:
        start = time.monotonic()
        self.load(path, form)
        seconds = time.monotonic() - start
        rows = np.linspace(0, dataset.rows - 1, _CHECKED_ROWS).astype(np.int64)
        size, answer = self.read(dataset.keys(rows))
        if size != dataset.rows or not np.array_equal(answer, _values(dataset, rows)):
            raise WrongAnswerError(f"a wrong answer after loading {path.name}")
        self.clear()
        return seconds

    def list_forms(self) -> tuple[str, ...]:
        return self.forms

    def load(self, path: Path, form: str) -> None:
        raise NotImplementedError

    def read(self, keys: Any) -> tuple[int, Array]:
        """The number of rows, and those of the keys."""
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError


class TensorTableLoader(Loader):
    def connect(self, address: str, folder: Path) -> None:
        self._client = tt.connect(address, timeout=300)

    def write(self, dataset: Dataset, path: Path) -> None:
        """Each format as its own library writes it by default."""
        rows = np.arange(dataset.rows)
        keys, values = dataset.keys(rows), _values(dataset, rows)
        if path.suffix == ".npy":
            np.save(path, values)
        elif path.suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), dataset.width)
            pq.write_table(pa.table({"key": keys, "vector": vectors}), path)
        else:
            line = "%s" + f" %.{_DECIMALS}f" * dataset.width + "\n"
            with path.open("w") as file:
                file.write(f"{dataset.rows} {dataset.width}\n")
                pairs = zip(keys, values, strict=True)
                file.writelines(line % (key, *row.tolist()) for key, row in pairs)

    def load(self, path: Path, form: str) -> None:
        load = self._client.load_embedding if path.suffix == ".npy" else self._client.load_table
        self._loaded = load("loaded", path)

    def read(self, keys: Any) -> tuple[int, Array]:
        loaded = self._loaded
        return loaded.size(), loaded.find(keys) if isinstance(loaded, tt.Table) else loaded.lookup(
            keys
        )

    def clear(self) -> None:
        self._loaded.delete()


class ValkeyLoader(Loader):
    """Never waits for a reply until all is sent."""

    forms = ("MSETs packed by hiredis", "MSETs packed by numpy")
    _COMMAND_ROWS = 1024

    def connect(self, address: str, folder: Path) -> None:
        from benchmarks.contenders.valkey import open_connection

        self._connection = open_connection(address)

    def load(self, path: Path, form: str) -> None:
        pack, commands = _pack_by_numpy if "numpy" in form else _pack_by_hiredis, 0
        for keys, values in _batches(path, self._COMMAND_ROWS):
            self._connection.send_packed_command(pack(_packed(keys), _packed(values)), False)
            commands += 1
        for _ in range(commands):
            self._connection.read_response()

    def read(self, keys: Any) -> tuple[int, Array]:
        rows = b"".join(self._ask("MGET", *_packed(keys).tolist()))
        return self._ask("DBSIZE"), np.frombuffer(rows, np.float32).reshape(len(keys), -1)

    def clear(self) -> None:
        self._ask("FLUSHALL", "SYNC")

    def _ask(self, *command: object) -> Any:
        self._connection.send_command(*command)
        return self._connection.read_response()


class GensimLoader(Loader):
    """Into its own process, with no server to send the rows to."""

    def load(self, path: Path, form: str) -> None:
        from gensim.models import KeyedVectors

        self._vectors = KeyedVectors.load_word2vec_format(str(path))

    def read(self, keys: Any) -> tuple[int, Array]:
        return len(self._vectors), self._vectors[keys]

    def clear(self) -> None:
        del self._vectors


def _values(dataset: Dataset, rows: Array) -> Array:
    if dataset.kind != "strings":
        return dataset.values(rows)
    values = (
        Dataset(dataset.name, dataset.rows, width=dataset.width).values(rows).astype(np.float64)
    )
    values[:, 0] /= dataset.rows
    return np.asarray((values - 0.5).round(_DECIMALS), np.float32)


def _batches(path: Path, size: int) -> Iterator[tuple[Array, Array]]:
    if path.suffix == ".npy":
        matrix = np.load(path, mmap_mode="r")
        for start in range(0, len(matrix), size):
            rows = matrix[start : start + size]
            yield np.arange(start, start + len(rows)), rows
        return
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    for batch in file.iter_batches(size, use_threads=False):
        yield batch[0].to_numpy(), batch[1].flatten().to_numpy().reshape(len(batch), -1)


def _packed(array: Array) -> Array:
    return array.reshape(-1).view(f"V{array.nbytes // len(array)}")


def _pack_by_hiredis(keys: Array, values: Array) -> list[Any]:
    import hiredis

    arguments = [b""] * (2 * len(keys))
    arguments[::2], arguments[1::2] = keys.tolist(), values.tolist()
    return [hiredis.pack_command((b"MSET", *arguments))]


def _pack_by_numpy(keys: Array, values: Array) -> list[Any]:
    """The protocol's bytes with no object for each row, which leaves the server as the limit."""
    marks = (b"$%d\r\n" % keys.itemsize, b"\r\n$%d\r\n" % values.itemsize, b"\r\n")
    pieces = [np.array(marks[0]), keys, np.array(marks[1]), values, np.array(marks[2])]
    entries = np.empty(len(keys), [("", piece.dtype) for piece in pieces])
    for number, piece in enumerate(pieces):
        entries[f"f{number}"] = piece
    return [b"*%d\r\n$4\r\nMSET\r\n" % (1 + 2 * len(keys)), entries.view(np.uint8).data]
