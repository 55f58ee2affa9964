"""Times the work on feature tables: long ones in text, and wide ones in every step."""

from __future__ import annotations

import contextlib
import io
import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import tensortable as tt
from benchmarks.tasks import WrongAnswerError
from tensortable._files.options import Options
from tensortable._files.readers import read_file
from tensortable._files.source import Source
from tensortable_cli.main import run

_CITIES = np.array(["Oslo", "Lima", "Rome", "New York"])


class FeatureTables:
    """Each round gives the seconds of its steps, and checks the rows once the clock has stopped."""

    def connect(self, address: str, folder: Path) -> None:
        self._address, self._folder = address, folder
        self._client = tt.connect(address, timeout=300)

    def write(self, rows: int, columns: int) -> None:
        """Writes each format, with a key and then columns of text, integers and floats in turn."""
        draw = np.random.default_rng(columns)
        makers: list[Callable[[], Any]] = [
            lambda: _CITIES[draw.integers(0, len(_CITIES), rows)],
            lambda: draw.integers(18, 90, rows),
            lambda: draw.integers(0, 10_000, rows) / 100,
        ]
        values = {f"c{number}": makers[number % 3]() for number in range(columns)}
        self._table = pa.table({"id": draw.permutation(rows) * 7 + 1} | values)
        pq.write_table(self._table, self._folder / "table.parquet")
        with (
            (self._folder / "table.csv").open("w") as csv,
            (self._folder / "table.jsonl").open("w") as lines,
        ):
            csv.write(",".join(self._table.column_names) + "\n")
            for batch in self._table.to_batches(1024):
                for row in batch.to_pylist():
                    csv.write(",".join(map(str, row.values())) + "\n")
                    lines.write(json.dumps(row) + "\n")

    def text_round(self, format: str) -> dict[str, float]:
        path, module = self._folder / f"table.{format}", pa.csv if format == "csv" else pa.json
        read = module.read_csv if format == "csv" else module.read_json

        def read_only() -> None:
            with Source.at(path) as source:
                for _ in read_file(source, format, Options(), None).parts():
                    pass

        times = {
            "pyarrow": self.seconds(lambda: read(path, module.ReadOptions(use_threads=False))),
            "pyarrow, all cores": self.seconds(lambda: read(path)),
            "reading": self.seconds(read_only),
            "whole load": self.seconds(lambda: self._client.load_table("t", path)),
        }
        self._check_and_delete()
        return times

    def wide_round(self) -> dict[str, float]:
        times, scratch = {}, self._folder / "scratch"
        scratch.mkdir()
        for format in ("csv", "jsonl", "parquet"):
            path = self._folder / f"table.{format}"
            times[f"load {format}"] = self.seconds(partial(self._client.load_table, "t", path))
            if format != "parquet":
                self._check_and_delete()
        table = self._client.open_table("t")
        times["save parquet"] = self.seconds(lambda: table.save(scratch / "saved.parquet"))
        times["mirror"] = self.seconds(lambda: table.mirror(scratch / "cache").close())
        self._command("backup", scratch / "backup")
        table.delete()
        times["restore"] = self.seconds(lambda: self._command("restore", scratch / "backup"))
        self._check_and_delete()
        shutil.rmtree(scratch)
        return times

    def seconds(self, step: Callable[[], object]) -> float:
        start = time.monotonic()
        step()
        return time.monotonic() - start

    def _command(self, name: str, folder: Path) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            if run([name, str(folder), "--address", self._address]):
                raise WrongAnswerError(f"{name} failed")

    def _check_and_delete(self) -> None:
        table, wanted = self._client.open_table("t"), self._table[-10:].to_pylist()
        found = table.find([row.pop("id") for row in wanted]).tolist()
        if table.size() != len(self._table) or found != [tuple(row.values()) for row in wanted]:
            raise WrongAnswerError("a wrong answer from a feature table")
        table.delete()
