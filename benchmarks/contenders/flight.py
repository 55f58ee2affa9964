"""Arrow Flight, gathering by row number. Rows travel as one flat column, which needs no copy."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from benchmarks.contenders.client import Call, Client
from benchmarks.datasets import Array, Dataset
from benchmarks.tasks import Task

_IDS = pa.schema([("ids", pa.int64())])
_ROWS = pa.schema([("rows", pa.float32())])


class FlightServer(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("grpc://127.0.0.1:0")

    def listen(self) -> str:
        return f"127.0.0.1:{self.port}"

    def load(self, dataset: Dataset) -> None:
        self._matrix = dataset.values(np.arange(dataset.rows))

    def _gather(self, ids: Array) -> Any:
        return pa.record_batch([self._matrix.take(ids, axis=0).reshape(-1)], schema=_ROWS)

    def do_get(self, context: Any, ticket: Any) -> Any:
        rows = self._gather(np.frombuffer(ticket.ticket, np.int64))
        return flight.RecordBatchStream(pa.Table.from_batches([rows]))

    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        writer.begin(_ROWS)
        for chunk in reader:
            writer.write_batch(self._gather(chunk.data.column(0).to_numpy()))


class GetClient(Client):
    def connect(self, address: str, folder: Path) -> None:
        self._client = flight.connect(f"grpc://{address}")

    def forms(self, task: Task) -> Mapping[str, Call]:
        def get(ids: Array) -> Any:
            table = self._client.do_get(flight.Ticket(ids.tobytes())).read_all()
            return table.column(0).chunk(0).to_numpy().reshape(len(ids), -1)

        return {"do_get": get}


class ExchangeClient(GetClient):
    def forms(self, task: Task) -> Mapping[str, Call]:
        writer, reader = self._client.do_exchange(flight.FlightDescriptor.for_command(b"gather"))
        writer.begin(_IDS)

        def exchange(ids: Array) -> Any:
            writer.write_batch(pa.record_batch([ids], schema=_IDS))
            return reader.read_chunk().data.column(0).to_numpy().reshape(len(ids), -1)

        return {"do_exchange": exchange}
