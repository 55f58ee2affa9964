"""Reading all the rows, at once or in batches."""

from __future__ import annotations

from collections.abc import Iterator

from tensortable._arrays.outputs import Rows
from tensortable._operations.target import Resolved
from tensortable._session import Context
from tensortable._transport.calls import Call, Reader
from tensortable_core.arrays import Numbers
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet


class Entries:
    """Gathers a scan's rows, and a table's keys before them."""

    def __init__(self, spec: Spec, expected: int) -> None:
        self._keys = Rows((spec.key_field,), expected) if spec.kind is Kind.TABLE else None
        self._values = Rows(spec.fields, expected)

    @property
    def count(self) -> int:
        return self._values.count

    def add(self, response: Packet[ScanResponse], span: slice = slice(None)) -> None:
        if self._keys:
            self._keys.add([response.required("keys")[span]])
        self._values.add([array[span] for array in response.repeated("values")])

    def result(self) -> list[Numbers]:
        return [rows.result() for rows in (self._keys, self._values) if rows]


class _ExportReader(Reader[list[Numbers]]):
    """Gathers a whole scan."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._entries: Entries | None = None

    def add(self, response: Packet[ScanResponse]) -> None:
        self._entries = self._entries or Entries(self._spec, response.head.size)
        self._entries.add(response)

    def result(self) -> list[Numbers]:
        assert self._entries is not None
        return self._entries.result()


def export(context: Context, resolved: Resolved) -> list[Numbers]:
    requests = [Packet(ScanRequest(resource=resolved.read_ref, large_parts=True))]
    return context.call(
        Call(methods.SCAN, lambda: requests, lambda: _ExportReader(resolved.spec), stepwise=True)
    )


def open_scan(
    context: Context, resolved: Resolved, *, at_one_instant: bool = False, with_state: bool = False
) -> tuple[Spec, Iterator[Packet[ScanResponse]]]:
    """With state, a response has the progress, and a tensor for each of spec.state_fields()."""
    head = ScanRequest(
        large_parts=True,
        resource=resolved.read_ref,
        at_one_instant=at_one_instant,
        with_state=with_state,
    )
    requests = [Packet(head)]
    return resolved.spec, context.call(Call(methods.SCAN, lambda: requests, None, stepwise=True))


class Batches:
    """Regroups a scan's responses into batches of `batch_rows`, and a last one of what is left."""

    def __init__(self, spec: Spec, batch_rows: int) -> None:
        self._spec, self._batch_rows = spec, batch_rows
        self._batch: Entries | None = None

    def add(self, response: Packet[ScanResponse]) -> Iterator[list[Numbers]]:
        start, count = 0, len(response.repeated("values")[0])
        while start < count:
            expected = min(self._batch_rows, response.head.size)
            batch = self._batch = self._batch or Entries(self._spec, expected)
            stop = min(start + self._batch_rows - batch.count, count)
            batch.add(response, slice(start, stop))
            start = stop
            if batch.count == self._batch_rows:
                yield from self.finish()

    def finish(self) -> Iterator[list[Numbers]]:
        batch, self._batch = self._batch, None
        if batch:
            yield batch.result()
